"""The `jupyter` probe: asks the server, and before a rule acts also asks each kernel.

The server's record of a kernel can be wrong. It marks the kernel idle whenever the kernel finishes
any request, such as a widget's message on a subshell, even though a cell still runs. The kernel
itself answers a request on its main shell only after the running cell has ended.
"""

import asyncio
import time
import uuid
from collections.abc import Callable
from dataclasses import replace
from urllib.parse import quote

import orjson
from yarl import URL

from sandkeeper.controller.activity.connection import PodClient
from sandkeeper.policies.activity import replies
from sandkeeper.policies.activity.clock import ProbeReply
from sandkeeper.policies.times import format_precise


class JupyterServer:
    def __init__(self, client: PodClient, base: URL, kernel_wait: float) -> None:
        """A kernel that gives no answer in `kernel_wait` seconds is busy."""
        self._client, self._base, self._kernel_wait = client, base, kernel_wait

    async def probe(self, is_decisive: Callable[[ProbeReply], bool]) -> ProbeReply:
        """`is_decisive` says whether a reply would let a rule pause or delete the Sandbox."""
        # Read the kernels first, so that a cell which ends between the two calls shows in one.
        kernels = await self._client.get(self._url("kernels"))
        status = await self._client.get(self._url("status"))
        reply = replies.jupyter_replies(status, kernels, time.time())
        if reply.busy or not (ids := replies.live_kernels(kernels)):
            return reply
        # A new connection makes the server drop the output that it holds for a disconnected tab.
        # So a kernel is asked only if the pod, and that output with it, would otherwise be ended.
        if not is_decisive(reply):
            return replace(reply, confirmed=False)
        return await self._confirm(reply, replies.askable(ids))

    async def _confirm(self, before: ProbeReply, ids: list[str]) -> ProbeReply:
        if await self._any_busy(ids):
            return replace(before, busy=True)
        # A cell may have ended just before its kernel was asked, and is owed a full idle period.
        after = await self._last_activity()
        if after == before.last_activity:
            return before
        # Older servers count our question as activity too. A second question tells the two apart.
        if await self._any_busy(ids[:1]):
            return replace(before, busy=True)
        return ProbeReply(after) if await self._last_activity() == after else before

    async def _last_activity(self) -> float:
        status = await self._client.get(self._url("status"))
        return replies.jupyter_last_activity(status, time.time())

    async def _any_busy(self, ids: list[str]) -> bool:
        questions = [asyncio.create_task(self._is_busy(kernel)) for kernel in ids]
        try:
            return any(await asyncio.gather(*questions))
        finally:
            for question in questions:
                question.cancel()

    async def _is_busy(self, kernel: str) -> bool:
        question = uuid.uuid4().hex
        url = self._url(f"kernels/{kernel}/channels").update_query(session_id=question)
        async with self._client.websocket(url, "a kernel's WebSocket") as socket:
            socket.send_text(_kernel_info_request(question))
            try:
                async with asyncio.timeout(self._kernel_wait):
                    while not replies.answers(await socket.receive(), question):
                        pass
            except TimeoutError:
                return True
        return False

    def _url(self, part: str) -> URL:
        # Without the query, Jupyter counts the probe itself as activity.
        path = f"{self._base.raw_path.rstrip('/')}/api/{quote(part)}"
        return self._base.with_path(path, encoded=True).with_query(no_track_activity=1)


def _kernel_info_request(question: str) -> bytes:
    """A request that every kernel answers, and that runs no code."""
    header = {
        "msg_id": question,
        "msg_type": "kernel_info_request",
        "session": question,
        "username": "sandkeeper-probe",
        "date": format_precise(time.time()),
        "version": "5.3",
    }
    empty: dict[str, object] = {"parent_header": {}, "metadata": {}, "content": {}}
    return orjson.dumps({"channel": "shell", "header": header} | empty)
