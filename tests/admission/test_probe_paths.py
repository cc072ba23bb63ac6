"""A probe asks for the path that was written, whether or not that was percent-encoded."""

import asyncio
from contextlib import closing, suppress

import pytest
import uvloop

from sandkeeper.controller.activity import web
from sandkeeper.policies.activity.replies import ProbeError
from sandkeeper.policies.kinds import Pod, Sandbox


def requested(kind, **probe):
    seen = []

    async def serve(reader, writer):
        seen.append((await reader.readuntil(b"\r\n\r\n")).split()[1].decode())
        with closing(writer):
            writer.write(b"HTTP/1.1 404 Not Found\r\n\r\n")

    async def main():
        pod = {
            "metadata": {},
            "spec": {},
            "status": {"podIP": "127.0.0.1", "podIPs": [{"ip": "127.0.0.1"}]},
        }
        with closing(await asyncio.start_server(serve, "127.0.0.1")) as server:
            port = server.sockets[0].getsockname()[1]
            with suppress(ProbeError):
                await web.ask(None, {kind: probe | {"port": port}}, Sandbox({}), Pod(pod))

    uvloop.run(main())
    return seen[0]


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        ("/user/ada%40example.com/", "/user/ada%40example.com/"),
        ("/user/ada@example.com/", "/user/ada@example.com/"),
        ("/user/jos%C3%A9%2Fb/", "/user/jos%C3%A9%2Fb/"),
        ("/user/josé b/", "/user/jos%C3%A9%20b/"),
        ("/100%/#\r\n/", "/100%25/%23%0D%0A/"),
    ],
)
def test_a_path_is_encoded_once(written, sent):
    assert requested("jupyter", basePath=written).startswith(f"{sent}api/")
    assert requested("http", path=f"{written}?of={written}") == f"{sent}?of={sent}"
