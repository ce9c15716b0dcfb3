"""The endpoints that take events: OTLP over HTTP, and JSON."""

import asyncio
import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from monitor.errors import InputError
from monitor.service.web.access import Access, Token
from monitor.sources.bodies import (
    ENCODINGS,
    TooLarge,
    events_message,
    otlp_message,
    refused_message,
    unpacked,
)
from monitor.sources.envelopes import MAX_ENVELOPE_BYTES
from monitor.sources.secrets import read_secret
from monitor.sources.spool import Full

MAX_WAITING_BYTES = 128 << 20  # Of all the bodies in memory.
_RETRY = {"Retry-After": "2"}
_CLOSE = {"Connection": "close"}  # So that the rest of a refused body is not read.
_PROTOBUF = "application/x-protobuf"
_WARN_EVERY_SECONDS = 60
FINAL_STATUSES = (400, 401, 413, 415)  # Senders do not try again after these.

log = logging.getLogger(__name__)


def senders(access: Access, environment: Mapping[str, str]) -> Access:
    """Who may send events. They reach every experiment, so a token for only some will not do."""
    own = (read_secret("MONITOR_RECEIVE_TOKEN", environment) or "").strip()
    if not (own.isascii() and own.isprintable()):
        raise InputError("MONITOR_RECEIVE_TOKEN goes into a header, so it must be printable ASCII")
    tokens = [token for token in access.tokens if token.covers(None)]
    if not (own or tokens):
        raise InputError(
            "--receive takes events only with a token: set MONITOR_RECEIVE_TOKEN to a long random"
            " text, and have senders give it in the header Authorization: Bearer"
        )
    return Access((Token(own), *tokens) if own else tuple(tokens))


class Receiver:
    """Answers 200 only once `store` has returned. That may raise `Full`."""

    def __init__(self, store: Callable[[bytes], None], access: Access) -> None:
        self._store, self._access = store, access
        self.refused = Counter[int]()  # Requests, by status.
        self._waiting = 0
        self._warned_at: dict[int, float] = {}  # By status.
        self._turns = asyncio.Semaphore(2)  # Commands need threads too, and unpacking needs memory.

    @property
    def routes(self) -> list[Route]:
        readers = {"traces": otlp_message, "logs": otlp_message, "events": events_message}
        return [
            Route(f"/v1/{name}", partial(self._answer, read), methods=["POST"], name=name)
            for name, read in readers.items()
        ]

    async def _answer(self, read: Callable[[bytes], bytes | None], request: Request) -> Response:
        """Senders drop a refused batch, and seldom where anyone looks. So it is counted here."""
        body = bytearray()
        try:
            return await self._take(read, request, body)
        except HTTPException as refusal:
            status, now = refusal.status_code, time.monotonic()
            if now - self._warned_at.get(status, -math.inf) >= _WARN_EVERY_SECONDS:
                self._warned_at[status] = now
                log.warning("Events were refused with %d: %r", status, refusal.detail)
            if status in FINAL_STATUSES:
                self.refused[status] += 1
            if status in FINAL_STATUSES and status != 401:  # A stranger must not hold a run.
                async with self._turns:
                    await run_in_threadpool(self._keep_refusal, request, bytes(body))
            raise
        finally:
            self._waiting -= len(body)

    async def _take(
        self, read: Callable[[bytes], bytes | None], request: Request, body: bytearray
    ) -> Response:
        self._check_token(request)
        if (encoding := _encoding(request)) not in ENCODINGS:
            raise HTTPException(415, f"Content-Encoding must be one of {', '.join(ENCODINGS)}")
        _check_size(int(request.headers.get("Content-Length", 0)))
        async for part in request.stream():
            body += part
            self._waiting += len(part)
            _check_size(len(body))
            if self._waiting > MAX_WAITING_BYTES:
                raise HTTPException(
                    429, "too many events are waiting to be stored: try again shortly", _RETRY
                )
        async with self._turns:
            await run_in_threadpool(self._keep, read, bytes(body), encoding)
        if request.headers.get("Content-Type", "").startswith(_PROTOBUF):
            return Response(media_type=_PROTOBUF)
        return Response(b"{}", media_type="application/json")

    def _keep(self, read: Callable[[bytes], bytes | None], body: bytes, encoding: str) -> None:
        try:
            if message := read(unpacked(body, encoding)):
                self._store(message)
        except TooLarge as error:
            raise HTTPException(413, str(error)) from None
        except ValueError as error:
            raise HTTPException(400, f"the body cannot be used: {str(error)[:200]}") from None
        except Full as error:
            raise HTTPException(503, str(error), _RETRY) from None

    def _keep_refusal(self, request: Request, body: bytes) -> None:
        """Its events are lost, so they count as unreadable."""
        with suppress(ValueError):
            body = unpacked(body, _encoding(request))
        size = max(len(body), int(request.headers.get("Content-Length", 0)))
        with suppress(Full):
            self._store(refused_message(body, size))

    def _check_token(self, request: Request) -> None:
        scheme, _, offered = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not self._access.find(offered.strip()):
            raise HTTPException(
                401,
                "events need the header Authorization: Bearer, with the MONITOR_RECEIVE_TOKEN or"
                " the MONITOR_TOKEN",
                {"WWW-Authenticate": "Bearer"},
            )


def _encoding(request: Request) -> str:
    return request.headers.get("Content-Encoding", "").strip().lower() or "identity"


def _check_size(size: int) -> None:
    if size > MAX_ENVELOPE_BYTES:
        most = MAX_ENVELOPE_BYTES >> 20
        raise HTTPException(413, f"a request's body is at most {most} MiB", _CLOSE)
