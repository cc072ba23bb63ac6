"""A credential that has ended opens nothing more: not a held request, and not an open stream."""

import queue
import time
from http.client import IncompleteRead

import grpc
import pytest
import websocket

from sandkeeper.policies.gateway import tokens
from tests.gateway.support import (
    Server,
    Team,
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


def assert_closes(peer):
    peer.settimeout(30)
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
