"""All endpoints as one application."""

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from monitor.runtime.feed import Closed
from monitor.runtime.service import Conflict, Refusal, Service, Unknown
from monitor.store.database import StoreError
from monitor.web import experiments, gates, ofrep, page
from monitor.web.exchange import Json
from monitor.web.metrics import Series

_STATUSES = {
    Unknown: 404,
    Conflict: 409,
    Refusal: 400,
    ClientDisconnect: 400,
    StoreError: 503,
    Closed: 503,
}


def application(service: Service, token: str | None) -> Starlette:
    """Without a `token`, nothing can be changed through it."""
    registry = CollectorRegistry()
    registry.register(Series(service))

    async def metrics(_: Request) -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def alive(_: Request) -> Response:
        if service.failure or service.is_stuck():
            raise HTTPException(503, "reading has failed or is stuck")
        return Json({"alive": True})

    async def ready(_: Request) -> Response:
        if service.failure:
            raise Closed("the monitor is ending")
        return Json({"ready": True})

    routes = [Route("/metrics", metrics), Route("/healthz", alive), Route("/readyz", ready)]
    app = Starlette(
        routes=[*routes, *experiments.ROUTES, *gates.ROUTES, *ofrep.ROUTES, *page.ROUTES],
        exception_handlers=dict.fromkeys([HTTPException, *_STATUSES], _refuse),
    )
    app.state.service, app.state.token = service, token
    return app


async def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return Json({"error": error.detail}, error.status_code, error.headers)
    return Json({"error": str(error)}, _STATUSES[type(error)])
