"""The gateway after etcd is restored from a backup, so that versions go backwards."""

import shutil
from contextlib import contextmanager
from pathlib import Path

from sandkeeper.dev.cluster import Settings, temporary_cluster
from sandkeeper.dev.waiting import wait_for
from tests.gateway.support import Server, Team, bearer, running_gateway, start, to
from tests.support import namespaces
from tests.support.kube import Kube


@contextmanager
def etcd_stopped(cluster):
    """Yields its data folder."""
    processes = cluster.processes
    processes.kill("apiserver", "etcd")
    folder = Path(processes.program("etcd").cwd)
    for socket in folder.glob("localhost:*"):
        socket.unlink()
    yield folder / "etcd"
    processes.start("etcd")
    wait_for((folder / "localhost:2379").exists, "etcd to listen")
    processes.start("apiserver")


def test_its_routes_and_keys_are_those_of_the_backup(tmp_path):
    with (
        temporary_cluster(Settings(nodes=1, audit=False), tmp_path / "cluster") as cluster,
        running_gateway(cluster, "gateway", "--auth=token", "--workers=1") as gateway,
        Server() as before,
        Server() as after,
    ):
        api = namespaces.create(Kube(cluster.kubeconfig))
        team = Team(api, before)
        old, to_lost = team.token(), team.token("lost")
        # Its garbage collector would remember the deletion below, and delete the restored pod.
        cluster.processes.kill("controller-manager")
        with etcd_stopped(cluster) as data:
            shutil.copytree(data, tmp_path / "backup")

        def reaches(token, name="sandbox"):
            reply = gateway.ask(to(api, name, Timeout=1) | bearer(token))
            return reply.json.get("ip", reply.status)

        start(api, after, "lost")
        wait_for(lambda: reaches(to_lost, "lost") == after.ip, "the later Sandbox's route")
        team.new_key()
        api.delete("Sandbox", "sandbox")
        wait_for(lambda: reaches(team.token()) == 502, "the route to go")
        with etcd_stopped(cluster) as data:
            shutil.rmtree(data)
            shutil.copytree(tmp_path / "backup", data)

        wait_for(lambda: reaches(old) == before.ip, "the backup's route and key")
        assert (reaches(to_lost, "lost"), reaches(team.token())) == (502, 401)
