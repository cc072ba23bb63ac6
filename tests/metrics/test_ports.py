"""The metrics and health ports, on loopback."""

import asyncio
from contextlib import AsyncExitStack

import pytest
import uvloop

from sandkeeper.cli import controller as cli
from sandkeeper.controller.server import serve
from sandkeeper.dev.loopback import free_port

FLAGS = "--metrics-bind-address", "--health-probe-bind-address"


def status(flag, request):
    """Send these bytes to the one port that is open, of a controller that is not ready."""
    port = free_port()
    words = [f"{each}={f'127.0.0.1:{port}' if each == flag else 0}" for each in FLAGS]

    async def run():
        async with AsyncExitStack() as servers:
            await serve(servers, cli._settings(vars(cli.parse(words))), lambda: False)
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            writer.write(request)
            reply = await reader.read()
            writer.close()
            return int(reply.split()[1])

    return uvloop.run(run())


@pytest.mark.parametrize(
    ("flag", "codes"), [(FLAGS[0], [200, 404, 404]), (FLAGS[1], [404, 200, 503])]
)
def test_each_port_serves_only_its_own_pages(flag, codes):
    paths = b"/metrics", b"/healthz", b"/readyz"

    assert [status(flag, b"GET %s HTTP/1.0\r\n\r\n" % path) for path in paths] == codes


@pytest.mark.parametrize("flag", FLAGS)
def test_a_malformed_request_is_not_quoted_in_the_log(flag, caplog):
    caplog.set_level("DEBUG")
    request = b"GET /metrics HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer made-up-token\x01\r\n\r\n"

    assert status(flag, request) == 400
    assert "made-up-token" not in caplog.text
