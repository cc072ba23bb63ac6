"""A credential that has ended opens nothing more: not a held request, and not an open stream."""

import queue
import time
from http.client import IncompleteRead

import grpc
import pytest
import websocket

from sandkeeper.dev.waiting import wait_for
from sandkeeper.policies.gateway import tokens
from sandkeeper.policies.objects import name
from tests.gateway.support import (
    Server,
    Team,
    account_token,
    answer_to,
    bearer,
    grpc_call,
    grpc_server,
    pause,
    running_gateway,
    to,
)
from tests.support.together import outcomes, together  # noqa: F401
from tests.support.workloads import run

shared = {}
SHORT = 10


@pytest.fixture(scope="module", autouse=True)
def _shared(cluster):
    with running_gateway(cluster, "gateway-revocation", "--auth=token") as gateway:
        shared.update(gateway=gateway)
        yield


@pytest.mark.parametrize("ending", ["expires", "loses-its-key"])
@together
def test_a_held_request_is_not_delivered_once_its_token_has_ended(api, ending):
    gateway = shared["gateway"]
    with Server() as server:
        team = Team(api, server)
        pause(api)
        caller = to(api) | bearer(team.token(seconds=SHORT if ending == "expires" else 600))
        held = gateway.send(caller, "/held", "POST")
        api.wait("Pod", "sandbox")

        if ending == "expires":
            time.sleep(SHORT)
        else:
            api.delete("Secret", tokens.KEY_SECRET)
            assert gateway.ask(to(api) | bearer(team.token(key=b"-"))).status == 401  # a live read
        run(api, server)

        assert answer_to(held).status == 401
        assert server.paths == []


def assert_closes(peer, seconds=30):
    peer.settimeout(seconds)
    with pytest.raises(websocket.WebSocketConnectionClosedException):
        peer.recv()


@together
def test_a_websocket_ends_with_its_token_and_others_go_on(api):
    gateway = shared["gateway"]
    with Server() as server:
        team = Team(api, server)
        short, long = (
            gateway.websocket(to(api) | bearer(team.token(seconds=each))) for each in (SHORT, 600)
        )
        assert short.recv() and long.recv()

        assert_closes(short)
        long.send("still here")
        assert long.recv() == "STILL HERE"
        long.close()


@together
def test_streams_of_each_kind_end_with_their_key(api):
    gateway, outbox = shared["gateway"], queue.Queue()
    with (
        Server() as server,
        grpc_server(server.ip, 9090, lambda messages, _: messages),
        gateway.channel() as channel,
    ):
        caller = bearer(Team(api, server).token())
        peer = gateway.websocket(to(api) | caller)
        events = gateway.send(to(api) | caller | {"Accept": "text/event-stream"}, "/events")
        events = events.getresponse()
        echoes = grpc_call(channel, iter(outbox.get, None), to(api, Port=9090) | caller)
        try:
            outbox.put(b"x" * 2_000_000)
            assert next(echoes) == b"x" * 2_000_000
            assert peer.recv() and events.readline() == b"data: first\n"

            api.delete("Secret", tokens.KEY_SECRET)

            assert_closes(peer)
            with pytest.raises(IncompleteRead):
                events.read()
            with pytest.raises(grpc.RpcError) as ended:
                next(echoes)
            assert ended.value.code() != grpc.StatusCode.DEADLINE_EXCEEDED
        finally:
            outbox.put(None)


@together
def test_a_command_outlives_a_kubernetes_token_and_ends_with_its_users_right(api):
    gateway, outbox = shared["gateway"], queue.Queue()
    with (
        Server() as server,
        grpc_server(server.ip, 9090, lambda messages, _: messages),
        gateway.channel() as channel,
    ):
        Team(api, server)
        caller = bearer(account_token(api, "sandkeeper-gateway-user"))
        peer = gateway.websocket(to(api) | caller)
        echoes = grpc_call(channel, iter(outbox.get, None), to(api, Port=9090) | caller)

        def is_open():
            outbox.put(b"x")
            try:
                return next(echoes) == b"x"
            except grpc.RpcError:
                return False

        try:
            assert peer.recv() and is_open()
            for account in api.list("ServiceAccount"):
                api.delete("ServiceAccount", name(account))
            assert_closes(peer, 120)
            assert is_open()

            for binding in api.list("RoleBinding"):
                api.delete("RoleBinding", name(binding))
            wait_for(lambda: not is_open(), "the call to end", timeout=120)
        finally:
            outbox.put(None)
