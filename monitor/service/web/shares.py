"""The published share: one answer, or a stream of server-sent events that tells of each change."""

import asyncio
import random
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from monitor.client.published import EVENT_STREAM, LAST_SHARE, REPEAT_SECONDS
from monitor.rollout.machine import Follow
from monitor.service.service import Service
from monitor.service.web.arms import ranges
from monitor.service.web.connections import most_streams

_CHECK_SECONDS = 0.05
_HEADERS = {"Cache-Control": "no-cache", "Vary": "Accept"}


def published(service: Service, name: str) -> bytes:
    status = service.status(name, even_retired=True)
    contract, run, fields = status.contract, status.stored.run, status.contract.events
    decisions, override = status.decisions, status.decisions.override
    answer: dict[str, object] = {
        "experiment": contract.name,
        "run": run.id,
        "share": decisions.published_share,
        "salt": contract.salt(run.id),
        "scheme": contract.assignment.scheme,
        "control": run.control or fields.control.first,
        "canary": run.canary or fields.canary.first,
        "fields": {
            "user": fields.user[0],
            "arm": fields.arm,
            "time": fields.time,
            "id": fields.id,
            "share": fields.share,
        },
    }
    if found := ranges(status):
        # A router that knows of only one canary serves the one that begins at 0, or none.
        lowest = max(found, key=lambda each: each.end * (each.start == 0))
        answer |= {"share": lowest.end, "canary": lowest.label}
        answer |= {"each": decisions.published_share, "canaries": found}
    if decisions.promoted or (override and override.verdict == "promote"):
        answer["promoted"] = True
    return msgspec.json.encode(answer)


@dataclass
class _Audience:
    """The streams of one experiment."""

    answer: bytes
    wakers: set[asyncio.Event] = field(default_factory=set)


class ShareStreams:
    """One task looks for changes on behalf of all streams, so a waiting client costs nothing."""

    def __init__(self, service: Service) -> None:
        self._service, self._most = service, most_streams()
        self._audiences: dict[str, _Audience] = {}
        self._watcher: asyncio.Task[None] | None = None
        self._hearing, self._closed = asyncio.Lock(), False

    def __len__(self) -> int:
        return sum(len(each.wakers) for each in list(self._audiences.values()))

    def close(self) -> None:
        """End every stream. Any thread may call it."""
        self._closed = True

    def route(self) -> Route:
        return Route("/v1/experiments/{name}/share", self._answer)

    async def _answer(self, request: Request) -> Response:
        name = request.path_params["name"]
        if (last := request.headers.get(LAST_SHARE)) is not None:
            await self._hear(name, Follow(was_told_zero=last == "0"))
        answer = published(self._service, name)
        if request.method != "GET" or request.headers.get("Accept") != EVENT_STREAM:
            return Response(answer, 200, _HEADERS, "application/json")
        if len(self) >= self._most:
            headers = {"Retry-After": "60", "Connection": "close"}
            raise HTTPException(503, "there is no room for another stream: poll instead", headers)
        unbuffered = _HEADERS | {"X-Accel-Buffering": "no"}  # For nginx.
        return StreamingResponse(self._events(name, answer), 200, unbuffered, EVENT_STREAM)

    async def _hear(self, name: str, follow: Follow) -> None:
        if self._service.is_news(name, follow):
            async with self._hearing:  # All clients come at once, and commands need threads too.
                if self._service.is_news(name, follow):
                    await run_in_threadpool(self._service.follow, name, follow)

    async def _events(self, name: str, answer: bytes) -> AsyncIterator[bytes]:
        audience, waker = self._audiences.setdefault(name, _Audience(answer)), asyncio.Event()
        self._refresh(name, audience)
        audience.wakers.add(waker)
        if self._watcher is None or self._watcher.done():
            self._watcher = asyncio.create_task(self._watch())
        try:
            while not self._closed:
                waker.clear()
                yield b"data: %b\n\n" % audience.answer
                with suppress(TimeoutError):  # Repeats show that the stream is alive.
                    async with asyncio.timeout(REPEAT_SECONDS * random.uniform(0.8, 1)):
                        await waker.wait()
        finally:
            audience.wakers.discard(waker)

    async def _watch(self) -> None:
        while len(self):
            await asyncio.sleep(_CHECK_SECONDS)
            for name, audience in self._audiences.items():
                if audience.wakers:
                    self._refresh(name, audience)

    def _refresh(self, name: str, audience: _Audience) -> None:
        answer = published(self._service, name)
        if answer != audience.answer or self._closed:
            audience.answer = answer
            for waker in audience.wakers:
                waker.set()
