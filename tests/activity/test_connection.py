"""The client that probes use: it reads ordinary replies, and soon hangs up on costly ones."""

import asyncio
import time
from contextlib import closing, suppress
from itertools import chain, repeat

import pytest
import uvloop
from yarl import URL

from sandkeeper.controller.activity.connection import MAX_BYTES, MAX_PIECES, MAX_READS, PodClient
from sandkeeper.policies.activity.replies import LARGEST_REPLY, ProbeError

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
UPGRADED = b"HTTP/1.1 101 Switching Protocols\r\n\r\n"


def fetch(client, writes, hang_up=False):
    """Return the body, or after an upgrade the message "end". Each write waits for a read."""
    writes = iter(writes)
    first = next(writes)

    async def serve(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        with closing(writer), suppress(asyncio.CancelledError):  # the test may end first
            for data in chain([first], writes):
                reads = client.budget.reads
                writer.write(data)
                while client.budget.reads == reads:
                    await asyncio.sleep(0)
            if not hang_up:
                await reader.read()

    async def main():
        server = await asyncio.start_server(serve, "127.0.0.1")
        url = URL.build(scheme="http", host="127.0.0.1", port=server.sockets[0].getsockname()[1])
        try:
            if first != UPGRADED:
                return await client.get(url)
            async with client.websocket(url, "it") as socket:
                while (message := await socket.receive()) != b"end":
                    pass
                return message
        finally:
            server.close()

    return uvloop.run(main())


@pytest.mark.parametrize(
    ("writes", "body"),
    [
        pytest.param([OK + b"content-LENGTH:2\r\n\r\n{", b"}"], b"{}", id="length"),
        pytest.param([CHUNKED, b"1;a=b\r\n{\r", b"\n1\r\n}\r\n0\r\n\r\n"], b"{}", id="chunks"),
        pytest.param(
            [b"HTTP/1.1 103 Early Hints\r\nLink: x\r\n\r\n", OK + b"Content-Length: 2\r\n\r\n{}"],
            b"{}",
            id="after-a-1xx",
        ),
        pytest.param([b"HTTP/1.1 204 No Content\r\n\r\n"], b"", id="empty"),
        pytest.param(
            [OK + b"Content-Length: 1048576\r\n\r\n", *[b"x" * 2048] * 512],
            b"x" * LARGEST_REPLY,
            id="the-largest",
        ),
        pytest.param(
            [UPGRADED, b"\x81\x7e\x01\x00" + b"x" * 256, b"\x01\x01e\x89\x01p\x80\x02nd"],
            b"end",
            id="frames-around-a-ping",
        ),
    ],
)
def test_a_reply_is_read_though_the_pod_keeps_the_connection_open(writes, body):
    assert fetch(PodClient(), writes) == body


def test_long_blank_headers_cost_no_more_than_others():
    """A parser that backtracks over the blanks takes half a second for each of these replies."""
    interim = b"HTTP/1.1 102 \r\na:" + b" " * 16_000 + b"\0\r\n\r\n"
    began = time.process_time()

    for _ in range(10):
        with suppress(ProbeError):
            fetch(PodClient(), [interim], hang_up=True)

    assert time.process_time() - began < 1


def test_a_reply_with_no_length_ends_with_its_connection():
    assert fetch(PodClient(), [b"HTTP/1.0 200 OK\n\n{", b"}"], hang_up=True) == b"{}"


@pytest.mark.parametrize(
    ("written", "message"),
    [
        (b"SSH-2.0\r\n", "did not answer in HTTP"),
        (OK + b"Content-Length: -1\r\n\r\n", "did not answer in HTTP"),
        (CHUNKED + b"x\r\n", "did not answer in HTTP"),
        (OK + b"Content-Length: 3\r\n\r\n{}", "hung up"),
        (CHUNKED + b"2\r\n{}\r\n", "hung up"),
        (OK + b"Content-Length: 1048577\r\n\r\n", "more than 1 MiB"),
    ],
)
def test_a_broken_reply_is_an_error(written, message):
    with pytest.raises(ProbeError, match=message):
        fetch(PodClient(), [written], hang_up=True)


@pytest.mark.parametrize(
    ("first", "again", "message"),
    [
        pytest.param(CHUNKED, b"1\r\n \r\n" * 9000, "too many pieces", id="one-byte-chunks"),
        pytest.param(OK + b"\r\n", b" ", "too many pieces", id="one-byte-writes"),
        pytest.param(
            b"HTTP/1.1 102 \r\n\r\n", b"HTTP/1.1 102 \r\n\r\n" * 900, "too many pieces", id="1xx"
        ),
        pytest.param(OK, b"a: b\r\n" * 9000, "too many pieces", id="many-headers"),
        pytest.param(OK, b"a" * 9000, "16 KiB", id="one-long-header"),
        pytest.param(OK, b"a" * 9000 + b": b\r\n", "4 MiB", id="many-long-headers"),
        pytest.param(CHUNKED, b"8000\r\n" + b" " * 0x8000 + b"\r\n", "1 MiB", id="large-chunks"),
        pytest.param(UPGRADED, b"\x81\x00" * 9000, "too many pieces", id="empty-frames"),
        pytest.param(UPGRADED, b"\x00\x00" * 9000, "hung up", id="frames-of-no-message"),
        pytest.param(UPGRADED, b"\x89\x00" * 9000, "too many pieces", id="pings"),
        pytest.param(UPGRADED, b"\x82\x7f" + b"\x7f" * 9000, "1 MiB", id="a-huge-frame"),
        pytest.param(UPGRADED, b"\x81\x7f" + b"\xff" * 8, "hung up", id="an-impossible-frame"),
        pytest.param(UPGRADED, b"\x81\x7e\x80\x00" + b" " * 0x8000, "4 MiB", id="large-frames"),
    ],
)
def test_an_endless_reply_is_cut_off_within_the_budget(first, again, message):
    client = PodClient()

    with pytest.raises(ProbeError, match=message):
        fetch(client, chain([first], repeat(again)))

    assert client.budget.reads <= MAX_READS + 1
    assert client.budget.pieces <= MAX_PIECES + 1
    assert client.budget.size <= MAX_BYTES + (1 << 16)
