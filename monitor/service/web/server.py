"""All endpoints as one application, served until the service is told to end, or fails."""

import resource
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import uvicorn
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from monitor.errors import Conflict, InputError, Refusal, Unknown
from monitor.service.run import Closed
from monitor.service.service import Service
from monitor.service.store.database import StoreError
from monitor.service.web import experiments, gates, ofrep, page
from monitor.service.web.access import Access
from monitor.service.web.connections import evicting_protocol
from monitor.service.web.exchange import Json
from monitor.service.web.metrics import Series
from monitor.service.web.receiver import Receiver
from monitor.service.web.shares import ShareStreams

_TICK_SECONDS = 0.25
_RESERVED_FILES = 128  # For the store, the sources and the webhook.
_ACCEPTED_AT_ONCE = 16  # Room is made for a connection only after it has been accepted.
_BACKLOG = 4096


class _Listener(socket.socket):
    """Turns connections away before they use up the files that the process may open."""

    def listen(self, _: int = 0, /) -> None:
        """asyncio has one number for the queue's length and for how many it accepts at once."""
        super().listen(_BACKLOG)

    def accept(self) -> tuple[socket.socket, Any]:
        connection, address = super().accept()
        limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        # A new file gets the lowest free number, so the highest numbers stay free.
        if limit > 0 and connection.fileno() >= limit - min(_RESERVED_FILES, limit // 2):
            connection.close()
            raise ConnectionAbortedError
        return connection, address


def listen_on(address: str) -> socket.socket:
    """Bind HOST:PORT. With no host it is loopback, since a port alone asks for nothing more."""
    host, _, port = address.rpartition(":")
    host = host.strip("[]") or "127.0.0.1"
    if not port.isdecimal() or int(port) > 65535:
        raise InputError(f"--listen takes HOST:PORT, such as 127.0.0.1:9747, not {address!r}")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = _Listener(fileno=socket.create_server((host, int(port)), family=family).detach())
    except (OSError, TypeError) as error:
        raise InputError(f"--listen {address}: {getattr(error, 'strerror', error)}") from None
    # Connections inherit this. Without it, an answer's body waits for its header's ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def serving(app: ASGIApp, listener: socket.socket) -> Iterator[threading.Thread]:
    """From a thread, which has begun to answer unless it has ended."""
    settings = uvicorn.Config(
        app,
        loop="asyncio",
        http=evicting_protocol(),
        backlog=_ACCEPTED_AT_ONCE,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=2,
    )
    server = uvicorn.Server(settings)
    thread = threading.Thread(target=server.run, args=([listener],), name="http", daemon=True)
    thread.start()
    try:
        while thread.is_alive() and not server.started:  # Loading the state would slow it.
            time.sleep(0.005)
        yield thread
    finally:
        server.should_exit = True
        thread.join(5)


def serve(
    service: Service,
    listener: socket.socket,
    access: Access,
    ending: threading.Event,
    receiver: Receiver | None = None,
) -> None:
    """Returns after `ending` is set and a last checkpoint is taken. Raises what failed."""
    app = application(service, access, receiver)
    streams: ShareStreams = app.state.streams
    with serving(app, listener) as thread, closing(service), closing(streams), suppress(Closed):
        service.tick()
        while not ending.wait(_TICK_SECONDS):
            if not thread.is_alive():
                raise RuntimeError("the HTTP server has ended")
            service.tick()
    if service.failure:
        raise service.failure


_STATUSES = {
    Unknown: 404,
    Conflict: 409,
    Refusal: 400,
    ClientDisconnect: 400,
    StoreError: 503,
    Closed: 503,
}


def application(service: Service, access: Access, receiver: Receiver | None = None) -> Starlette:
    series, streams = Series(service, receiver.refused if receiver else {}), ShareStreams(service)

    async def metrics(_: Request) -> Response:
        return Response(series.scrape(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def ready(_: Request) -> Response:
        if service.failure:
            raise Closed("the monitor is shutting down")
        return Json({"ready": True})

    alive = _health(lambda: bool(service.failure) or service.is_stuck())
    routes = [Route("/metrics", metrics), alive, Route("/readyz", ready), streams.route()]
    routes += ofrep.routes(access.origins)
    routes += receiver.routes if receiver else []
    app = Starlette(
        routes=[*routes, *experiments.ROUTES, *gates.ROUTES, *page.ROUTES],
        exception_handlers=dict.fromkeys([HTTPException, *_STATUSES], _refuse),
    )
    app.state.service, app.state.access, app.state.streams = service, access, streams
    return app


def receiver_only(receiver: Receiver) -> Starlette:
    """All that `init` serves."""
    handlers = dict.fromkeys([HTTPException, ClientDisconnect], _refuse)
    return Starlette(routes=receiver.routes, exception_handlers=handlers)


def health_only(is_stuck: Callable[[], bool]) -> Starlette:
    """All that a worker serves."""
    return Starlette(routes=[_health(is_stuck)], exception_handlers={HTTPException: _refuse})


def _health(is_stuck: Callable[[], bool]) -> Route:
    async def alive(_: Request) -> Response:
        if is_stuck():
            raise HTTPException(503, "reading has failed or is stuck")
        return Json({"alive": True})

    return Route("/healthz", alive)


async def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return Json({"error": error.detail}, error.status_code, error.headers)
    return Json({"error": str(error)}, _STATUSES[type(error)])
