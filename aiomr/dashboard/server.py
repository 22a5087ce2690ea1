"""The dashboard's HTTP server: its routes, security headers and token check."""

import asyncio
import hmac
import socket
from importlib.resources import files
from pathlib import PurePath

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from aiomr.coordinator.daemon import Coordinator
from aiomr.dashboard import metrics, views

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",  # the first address holds the token
    "X-Content-Type-Options": "nosniff",
}
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_OPEN_ROUTES = ("health", "static")  # need no token, since they reveal nothing about jobs

_REFUSAL = """\
This needs the dashboard's token.
Open the address that `aiomr coordinator` printed as it started, or send `Authorization: Bearer TOKEN`.
The token is in the file dashboard-token, in the coordinator's state directory.
"""


async def serve(coordinator: Coordinator, listener: socket.socket, token: str) -> None:
    """Serve until cancelled."""
    routes = _Routes(coordinator)
    app = web.Application(middlewares=[_guard(token, routes.file)])
    app.router.add_get("/", routes.file, name="page")
    app.router.add_get("/static/{name}", routes.file, name="static")
    app.router.add_get("/health", routes.health, name="health")
    app.router.add_get("/metrics", routes.metrics)
    app.router.add_get("/api/cluster", routes.cluster)
    app.router.add_get("/api/jobs/{id:[0-9a-f]{1,12}}", routes.job)
    app.on_response_prepare.append(_add_headers)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        await asyncio.Event().wait()
    finally:
        await runner.cleanup()


def _guard(token: str, page: Handler) -> Middleware:
    """A browser is refused with the page itself, whose script may have kept the token."""

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.match_info.route.name not in _OPEN_ROUTES:
            scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
            offered = credentials.strip() if scheme.lower() == "bearer" else request.query.get("token", "")
            if not hmac.compare_digest(offered.encode(errors="replace"), token.encode()):
                is_browser = "text/html" in request.headers.get("Accept", "")
                is_page = is_browser and request.match_info.route.name == "page"
                refusal = await page(request) if is_page else web.Response(text=_REFUSAL)
                refusal.set_status(web.HTTPUnauthorized.status_code)
                refusal.headers["WWW-Authenticate"] = "Bearer"
                return refusal
        return await handler(request)

    return guard


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


class _Routes:
    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator = coordinator
        self._files = {
            file.name: (file.read_bytes(), _MEDIA_TYPES[suffix])
            for file in (files("aiomr.dashboard") / "static").iterdir()
            if (suffix := PurePath(file.name).suffix) in _MEDIA_TYPES
        }

    async def file(self, request: web.Request) -> web.Response:
        if not (found := self._files.get(request.match_info.get("name", "index.html"))):
            raise web.HTTPNotFound
        return web.Response(body=found[0], content_type=found[1], charset="utf-8")

    async def health(self, request: web.Request) -> web.Response:
        if self._coordinator.dispatcher.halted.done():
            raise web.HTTPServiceUnavailable(text="halted\n")
        return web.Response(text="ok\n")

    async def metrics(self, request: web.Request) -> web.Response:
        body = metrics.render(self._coordinator)
        return web.Response(body=body, headers={"Content-Type": metrics.CONTENT_TYPE})

    async def cluster(self, request: web.Request) -> web.Response:
        return _json(views.cluster(self._coordinator))

    async def job(self, request: web.Request) -> web.Response:
        id, dispatcher = request.match_info["id"], self._coordinator.dispatcher
        entry, line = _number(request, "entry"), _number(request, "line")
        match dispatcher.jobs("prefix", id):
            case [found]:
                return _json(views.job(dispatcher, found, entry, line))
            case []:
                raise web.HTTPNotFound(text=f"There is no job {id}.\n")
        raise web.HTTPNotFound(text=f"Several jobs' ids start with {id}. Give more of the id.\n")


def _number(request: web.Request, name: str) -> int:
    text = request.query.get(name, "0")
    if not (text.isascii() and text.isdigit() and len(text) <= 18):
        raise web.HTTPBadRequest(text=f"{name} must be a whole number of at most 18 digits.\n")
    return int(text)


def _json(view: views.View) -> web.Response:
    return web.Response(body=msgspec.json.encode(view), content_type="application/json")
