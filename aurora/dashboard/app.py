"""The dashboard's routes.

The token goes in a header, and never in a cookie. So a browser adds it to no request that another site makes.
"""

import hmac
import secrets
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route

from aurora.dashboard import metrics, uploading
from aurora.dashboard.results import Fetched, Larder, Pending
from aurora.grid import overview
from aurora.grid.handle import Verb, failure_in, order_for
from aurora.grid.submitter import Submitter
from aurora.host import access
from aurora.host.addresses import BrokerAddress
from aurora.host.background import Background
from aurora.model.errors import ModelError
from aurora.protocol.core import GridError, expect
from aurora.protocol.messages import Message, Ok, Overview, Recount, Story, Survey

T = TypeVar("T")

STATIC = Path(__file__).with_name("static")
# The page repeats a refresh by itself. What it asks only once outwaits a failover.
REFRESH_SECONDS, PATIENCE_SECONDS = 1.0, 60.0
TICKET_SECONDS = 60.0
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
# By name, since Windows may have other ideas.
TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


class Query(msgspec.Struct):
    id: str = ""
    table: str = ""
    column: str = ""
    kind: Literal["parquet", "csv", "zip"] = "zip"
    verb: Verb | None = None


def _json(value: Any, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, HEADERS, "application/json")


class Dashboard:
    def __init__(
        self,
        broker: BrokerAddress,
        submitter: Submitter,
        background: Background,
        folder: Path,
        credential: str,
    ) -> None:
        self._broker, self._submitter, self._background = broker, submitter, background
        self._folder, self._credential, self._larder = folder, credential, Larder(broker, folder)
        # A download is a plain link, which can carry no header. So each gets a secret of its own.
        self._tickets: dict[str, tuple[Path, float]] = {}

    def application(self) -> Starlette:
        def asset(path: Path) -> Callable[[Request], Response]:
            return lambda _: Response(path.read_bytes(), 200, HEADERS, TYPES[path.suffix])

        readers: dict[str, Callable[[Query], Any]] = {
            "grid": self._grid,
            "run": self._story,
            "result": lambda query: self._fetch(query).describe(),
            "table": lambda query: self._fetch(query).preview(query.table),
            "plot": lambda query: self._fetch(query).plot(query.table, query.column),
        }
        routes = [
            Route(f"/{path.name}".removesuffix("index.html"), asset(path))
            for path in STATIC.iterdir()
            if path.suffix in TYPES
        ]
        routes += [Route(f"/api/{name}", self._guard(self._plainly(each))) for name, each in readers.items()]
        routes += [
            Route("/api/order", self._guard(self._plainly(self._order)), methods=["POST"]),
            Route("/api/ticket", self._guard(self._plainly(self._ticket)), methods=["POST"]),
            Route("/api/upload", self._guard(self._upload), methods=["POST"]),
            Route("/metrics", self._guard(lambda _: run_in_threadpool(self._metrics))),
            Route("/download/{ticket}", self._download),
        ]
        return Starlette(routes=routes)

    def _guard(
        self, serve: Callable[[Request], Awaitable[Response]]
    ) -> Callable[[Request], Awaitable[Response]]:
        async def guarded(request: Request) -> Response:
            if not hmac.compare_digest(
                request.headers.get(access.HEADER, "").encode(), self._credential.encode()
            ):
                return _json({"error": "this needs the dashboard's token"}, 401)
            try:
                return await serve(request)
            except Pending:
                return _json(None, 202)
            except (GridError, ModelError, ValueError, OSError, msgspec.ValidationError) as error:
                return _json({"error": str(error)}, 400)

        return guarded

    def _plainly(self, answer: Callable[[Query], Any]) -> Callable[[Request], Awaitable[Response]]:
        async def serve(request: Request) -> Response:
            return _json(await run_in_threadpool(answer, msgspec.convert(dict(request.query_params), Query)))

        return serve

    def _ask(self, message: Message, wanted: type[T], patience_seconds: float = REFRESH_SECONDS) -> T:
        return expect(self._background.do(self._submitter.ask(message, patience_seconds)), wanted)

    def _grid(self, _: Query) -> Any:
        return overview.plain(self._ask(Survey(), Overview)) | {
            "broker": str(self._broker),
            "has_broker": self._submitter.has_broker,
        }

    def _metrics(self) -> Response:
        try:
            found = self._ask(Survey(), Overview)
        except GridError:
            found = None
        return Response(metrics.render(found), 200, HEADERS, "text/plain; version=0.0.4")

    def _story(self, query: Query) -> Any:
        story = self._ask(Recount(query.id), Story)
        return {
            "token": story.run,
            "standing": story.standing,
            "chronicle": story.chronicle,
            "failure": failure_in(story),
        }

    def _order(self, query: Query) -> None:
        if query.verb is None:
            raise ValueError("an order needs a verb")
        self._ask(order_for(query.id, query.verb), Ok, PATIENCE_SECONDS)

    def _fetch(self, query: Query) -> Fetched:
        return self._larder.fetch(self._ask(Recount(query.id), Story, PATIENCE_SECONDS))

    def _ticket(self, query: Query) -> str:
        path = self._fetch(query).file(query.kind, query.table)
        ticket, now = secrets.token_urlsafe(), time.monotonic()
        fresh = {name: each for name, each in list(self._tickets.items()) if each[1] > now}
        self._tickets = fresh | {ticket: (path, now + TICKET_SECONDS)}
        return f"download/{ticket}"

    def _download(self, request: Request) -> Response:
        path, expires_at = self._tickets.pop(request.path_params["ticket"], (None, 0.0))
        if path is None or expires_at < time.monotonic():
            return _json({"error": "this link has been used, or is too old"}, 404)
        return FileResponse(path, headers=HEADERS, media_type="application/octet-stream", filename=path.name)

    async def _upload(self, request: Request) -> Response:
        if not 0 < int(request.headers.get("content-length", 0)) <= uploading.MOST_BYTES:
            raise ValueError(f"an upload has at most {uploading.MOST_BYTES >> 20:,} MiB")
        async with request.form(max_files=uploading.MOST_FILES) as form:
            files = {
                each.filename or "": each.file
                for each in form.getlist("files")
                if isinstance(each, UploadFile)
            }
            options = {name: value.strip() for name, value in form.items() if isinstance(value, str)}
            source = str(form.get("source", ""))
            return _json(
                await run_in_threadpool(uploading.upload, self._broker, self._folder, files, source, options)
            )
