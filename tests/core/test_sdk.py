"""agent-sandbox's Python SDK, sync and async, against the running controller."""

import asyncio
import inspect
from contextlib import asynccontextmanager

import pytest
from k8s_agent_sandbox import AsyncSandboxClient, SandboxClient, exceptions
from k8s_agent_sandbox.constants import TERMINAL_CLAIM_READY_REASONS
from k8s_agent_sandbox.gke_extensions.snapshots.sandbox_with_snapshot_support import (
    SandboxWithSnapshotSupport,
)
from k8s_agent_sandbox.models import SandboxInClusterConnectionConfig
from kubernetes import config as sync_config
from kubernetes_asyncio import config as async_config

from sandkeeper.policies.conditions import FINAL_REASONS
from sandkeeper.policies.objects import name, uid
from tests.support.builders import claim, pod_template, pool, steer, template, volume
from tests.support.objects import is_true

both_clients = pytest.mark.parametrize("flavour", ["sync", "async"])


class Suspendable(SandboxWithSnapshotSupport):
    """The SDK's only handle that can suspend and resume, without the snapshots that need GKE."""

    snapshots = None


class SuspendingClient(SandboxClient):
    sandbox_class = Suspendable


@asynccontextmanager
async def connected(cluster, flavour):
    how, kubeconfig = SandboxInClusterConnectionConfig(), str(cluster.kubeconfig)
    if flavour == "sync":
        with sync_config.new_client_from_config(kubeconfig) as client:
            yield SuspendingClient(how, api_client=client)
    else:
        async with await async_config.new_client_from_config(kubeconfig) as client:
            sdk = AsyncSandboxClient(how, cleanup=False, api_client=client)
            yield sdk
            await sdk.close()


async def call(method, *args, **options):
    if inspect.iscoroutinefunction(method):
        return await method(*args, **options)
    return await asyncio.to_thread(method, *args, **options)


async def set_mode(handle, mode):
    if isinstance(handle, Suspendable):
        done = handle.resume() if mode == "Running" else handle.suspend(False)
        assert done.success, done.error_reason
        return
    # The async handle has no such methods, so send the sync handle's patch through its client.
    await handle.k8s_helper.custom_objects_api.patch_namespaced_custom_object(
        *("agents.x-k8s.io", "v1beta1", handle.namespace, "sandboxes", handle.sandbox_id),
        {"spec": {"operatingMode": mode}},
        _content_type="application/merge-patch+json",
    )


@both_clients
def test_it_creates_reattaches_to_suspends_resumes_and_deletes_a_sandbox(api, cluster, flavour):
    api.warm_pool(service=True, volumeClaimTemplates=[volume()])
    [member] = map(name, api.list("Sandbox"))
    first_pod = api.get("Pod", member)
    data = api.get("PersistentVolumeClaim", f"data-{member}")

    async def use():
        async with connected(cluster, flavour) as creator, connected(cluster, flavour) as sdk:
            made = await call(creator.create_sandbox, "pool", api.namespace)
            handle = await call(sdk.get_sandbox, made.claim_name, api.namespace)
            assert handle is not made
            assert made.sandbox_id == handle.sandbox_id == member
            assert await call(handle.get_pod_ip) == first_pod["status"]["podIP"]

            await set_mode(handle, "Suspended")
            api.wait("Sandbox", member, lambda found: is_true(found, "Suspended"))
            assert api.find("Pod", member) is None
            assert await call(handle.status) == ("SandboxNotReady", "Sandbox is suspended")
            api.wait_reason("SandboxClaim", made.claim_name, "SandboxSuspended")
            assert (await call(sdk.get_sandbox, made.claim_name, api.namespace)) is handle

            await set_mode(handle, "Running")
            api.wait_ready("SandboxClaim", made.claim_name)
            assert await call(handle.status) == ("SandboxReady", "Pod is Ready; Service Exists")
            assert uid(api.get("Pod", await call(handle.get_pod_name))) != uid(first_pod)
            assert uid(api.get("PersistentVolumeClaim", name(data))) == uid(data)

            await call(sdk.delete_sandbox, made.claim_name, api.namespace)
            assert api.list("SandboxClaim") == []
            api.wait_gone("Pod", member)

    asyncio.run(use())


@both_clients
def test_it_gives_up_on_each_final_reason_without_waiting_for_its_timeout(api, cluster, flavour):
    pods = {
        "plain": pod_template(),
        "never-ready": pod_template(annotations=steer("NotReady")),
        "failing": pod_template(annotations=steer("Failed")),
        "finishing": pod_template(annotations=steer("Succeeded")),
        "invalid": pod_template(image=""),
    }
    for called, pod in pods.items():
        api.unchecked.create(template(called, podTemplate=pod))
    for called in (*pods, "no-template"):
        api.create(pool(called, template=called, replicas=0))
    # The webhook refuses these claims, so they stand for claims that were stored without it.
    stored = {
        "InvalidMetadata": {"additionalPodMetadata": {"labels": {"example.com/team": "a"}}},
        "EnvVarsInjectionRejected": {"env": [{"name": "A", "value": "b"}]},
        "VolumeClaimTemplatesError": {"volumeClaimTemplates": [volume()]},
    }
    for reason, fields in stored.items():
        api.unchecked.create(claim(reason.lower(), pool="plain", **fields))
    cases = {
        "WarmPoolNotFound": ("absent", {}),
        "TemplateNotFound": ("no-template", {}),
        "InvalidConfiguration": ("invalid", {}),
        "PodFailed": ("failing", {}),
        "PodSucceeded": ("finishing", {}),
        "ClaimExpired": ("never-ready", {"shutdown_after_seconds": 3}),
        "SandboxExpired": ("never-ready", {"claim_name": "expiring"}),
        **{why: ("plain", {"claim_name": why.lower(), "adopt_existing": True}) for why in stored},
    }
    own_errors = {
        "WarmPoolNotFound": exceptions.SandboxWarmPoolNotFoundError,
        "TemplateNotFound": exceptions.SandboxTemplateNotFoundError,
    }

    def expire_its_sandbox():
        api.wait("Sandbox", "expiring")
        api.patch("Sandbox", "expiring", {"spec": {"shutdownTime": "2020-01-01T00:00:00Z"}})

    async def fail(reason, pool_name, options):
        error = own_errors.get(reason, exceptions.SandboxClaimFailedError)
        async with connected(cluster, flavour) as sdk:
            with pytest.raises(error, match=None if reason in own_errors else f"reason {reason}:"):
                await call(sdk.create_sandbox, pool_name, api.namespace, **options)

    async def fail_all():
        failures = (fail(reason, *case) for reason, case in cases.items())
        await asyncio.gather(asyncio.to_thread(expire_its_sandbox), *failures)

    asyncio.run(fail_all())

    assert cases.keys() == TERMINAL_CLAIM_READY_REASONS | own_errors.keys() == FINAL_REASONS
