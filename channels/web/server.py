"""The page, and the requests that it makes."""

import asyncio
import logging
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import ValidationError

from channels.web import guard, inbound, render
from channels.web.console import Console, RunQuery
from channels.web.store import Row, Store
from gateway.chat.port import COMMANDS, Form, Host, Unavailable, Upload, Whisper

log = logging.getLogger(__name__)

Waiting = Callable[[], Awaitable[list[dict[str, Any]]]]

LARGEST_FILE = 50 * 2**20
_LARGEST_MESSAGE = 2**20
_POLL_SECONDS = 20
_STATIC = Path(__file__).with_name("static")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}


class Server:
    """The HTTP handlers. Each checks the request's origin, and those with data the secret too."""

    def __init__(
        self,
        store: Store,
        waiting: Waiting,
        hosts: Sequence[str],
        secret: Callable[[], str],
        console: Console | None,
    ) -> None:
        self._store = store
        self._waiting = waiting
        self._hosts = {name.lower() for name in hosts}
        self._secret = secret
        self._console = console
        self._largest_file = console.largest_attachment if console else LARGEST_FILE
        self.host: Host | None = None  # set while the channel listens

    def routes(self) -> list[web.RouteDef]:
        """The page is at `/`, and everything else under `/web/`."""
        page = self._guarded(self._static, private=False)
        return [
            web.get("/", page),
            web.get(r"/web/static/{name:[a-z]+\.(?:css|js|svg)}", page),
            web.get("/web/changes", self._guarded(self._changes)),
            web.get("/web/waiting", self._guarded(self._cards)),
            web.get("/web/commands", self._guarded(self._commands)),
            web.get("/web/about", self._guarded(self._about)),
            web.get("/web/search", self._guarded(self._search)),
            web.post("/web/threads/{id}", self._guarded(self._rename)),
            web.delete("/web/threads/{id}", self._guarded(self._delete)),
            web.get("/web/activity", self._guarded(self._overview)),
            web.get("/web/runs", self._guarded(self._runs)),
            web.get("/web/runs/{id}", self._guarded(self._run)),
            web.post("/web/messages", self._guarded(self._typed)),
            web.post("/web/clicks", self._guarded(self._pressed)),
            web.post("/web/files", self._guarded(self._upload)),
            web.get("/web/files/{id}", self._guarded(self._download)),
            web.delete("/web/files/{id}", self._guarded(self._discard)),
        ]

    async def redeliver(self) -> None:
        """Finish the messages that a crash cut off: their page may be closed by now."""
        for row in await self._store.unsent():
            try:
                await self._deliver(row)
            except Exception as error:  # one message must not keep the whole chat down
                log.warning("web: message %s is still unsent: %s", row["id"], type(error).__name__)

    async def _deliver(self, row: Row) -> None:
        """Hand a typed message to the gateway. Only then does it show as sent."""
        await self._listening().receive(inbound.message(row))
        await self._store.mark(row["thread"], row["id"], "sent")

    def _listening(self) -> Host:
        if self.host is None:
            raise Unavailable("the web chat is not listening")
        return self.host

    def _guarded(self, handler: Handler, *, private: bool = True) -> Handler:
        async def guarded(request: web.Request) -> web.StreamResponse:
            response: web.StreamResponse
            try:
                guard.check_place(request, self._hosts)
                # The page itself holds no data, and waits for the gateway by itself.
                if private:
                    self._listening()
                    guard.check_secret(request, self._secret())
                response = await handler(request)
            except web.HTTPException as refusal:
                response = web.Response(status=refusal.status, text=refusal.text)
            except ValidationError as error:
                first = error.errors()[0]
                field = first["loc"][0] if first["loc"] else "request"
                response = web.Response(status=400, text=f"{field}: {first['msg']}")
            except Unavailable as error:
                response = web.Response(status=503, text=str(error))
            except Exception as error:
                log.warning("web: %s failed with %s", handler.__name__, type(error).__name__)
                response = web.Response(status=503, text="The gateway failed. Try again.")
            response.headers.update(guard.HEADERS)
            return response

        return guarded

    async def _static(self, request: web.Request) -> web.StreamResponse:
        path = _STATIC / request.match_info.get("name", "index.html")
        media_type = _TYPES.get(path.suffix, "image/svg+xml")
        return web.FileResponse(path, headers={"Content-Type": f"{media_type}; charset=utf-8"})

    async def _changes(self, request: web.Request) -> web.Response:
        """The threads, and one thread's messages, that changed after a revision. Waits for one."""
        seen = inbound.Seen.model_validate(dict(request.query))
        after, deadline = seen.after or 0, time.monotonic() + _POLL_SECONDS
        while True:
            changed = self._store.changed
            if is_reset := (removal := await self._store.last_removal()) > after:
                after = 0  # the page may show what has been forgotten, so it gets all anew
            threads = await self._store.threads(after)
            if threads or is_reset or seen.after is None or time.monotonic() > deadline:
                break
            await self._store.until_changed(changed)
            self._listening()
        # Messages are read after the threads, so a page may get one twice but never misses one.
        messages = await self._store.messages(seen.thread, after)
        return web.json_response(
            {
                "revision": max(after, removal, *(row["revision"] for row in threads)),
                "reset": is_reset,
                "threads": [render.thread(row, time.time()) for row in threads],
                "messages": [render.message(row) for row in messages],
            }
        )

    async def _cards(self, request: web.Request) -> web.Response:
        return web.json_response([render.waiting(card) for card in await self._waiting()])

    async def _commands(self, request: web.Request) -> web.Response:
        return web.json_response(self._console.commands() if self._console else COMMANDS)

    async def _about(self, request: web.Request) -> web.Response:
        about = {"largest_file": self._largest_file, "has_activity": bool(self._console)}
        return web.json_response(about)

    async def _search(self, request: web.Request) -> web.Response:
        return web.json_response(await self._store.search(request.query.get("words", "").strip()))

    async def _rename(self, request: web.Request) -> web.Response:
        new = inbound.Renaming.model_validate_json(await _body(request, _LARGEST_MESSAGE))
        if not await self._store.rename(request.match_info["id"], new.title):
            raise web.HTTPNotFound(text="There is no such thread.")
        return web.json_response({})

    async def _delete(self, request: web.Request) -> web.Response:
        thread = request.match_info["id"]
        if self._console:
            await self._console.forget(inbound.conversation(thread))
        await self._store.forget(thread)
        return web.json_response({})

    async def _overview(self, request: web.Request) -> web.Response:
        return web.json_response(await self._activity().overview(_query(request)))

    async def _runs(self, request: web.Request) -> web.Response:
        return web.json_response(await self._activity().runs(_query(request)))

    async def _run(self, request: web.Request) -> web.Response:
        if not (found := await self._activity().run(request.match_info["id"])):
            raise web.HTTPNotFound(text="There is no such run.")
        # A long run has megabytes of output, and no turn should wait while that is rendered.
        return web.json_response(await asyncio.to_thread(render.run, found))

    def _activity(self) -> Console:
        if not self._console:
            raise web.HTTPNotFound(text="This chat has no Activity view.")
        return self._console

    async def _typed(self, request: web.Request) -> web.Response:
        typed = inbound.Typed.model_validate_json(await _body(request, _LARGEST_MESSAGE))
        files = [file for id in typed.files if (file := await self._store.attachment(id))]
        if len(files) < len(typed.files):
            raise web.HTTPBadRequest(text="A file is missing. Attach it again.")
        if not (typed.text.strip() or files):
            raise web.HTTPBadRequest(text="The message is empty.")
        # An `/approve` that waited in the browser is not about a card posted in the meantime.
        row = await self._store.add_typed(
            typed.thread, typed.id, typed.text.strip(), files, typed.waited
        )
        if row["state"] == "sending":
            await self._deliver(row)
        return web.json_response({})

    async def _pressed(self, request: web.Request) -> web.Response:
        pressed = inbound.Pressed.model_validate_json(await _body(request, _LARGEST_MESSAGE))
        if not await self._store.was_offered(pressed.thread, pressed.data):
            raise web.HTTPNotFound(text="This thread has no such button.")
        match await self._listening().receive(inbound.click(pressed)):
            case Whisper(text):
                return web.json_response({"whisper": text})
            case Form(title, label, data):
                await self._store.offer(pressed.thread, [data])
                return web.json_response({"form": {"title": title, "label": label, "data": data}})
        return web.json_response({})

    async def _upload(self, request: web.Request) -> web.Response:
        new = inbound.NewFile.model_validate(dict(request.query))
        file = Upload(new.name, await _body(request, self._largest_file), request.content_type)
        stored = await self._store.add_file(secrets.token_hex(16), file, new.thread)
        return web.json_response(asdict(stored))

    async def _discard(self, request: web.Request) -> web.Response:
        await self._store.discard_file(request.match_info["id"])
        return web.json_response({})

    async def _download(self, request: web.Request) -> web.Response:
        data = await self._store.file(request.match_info["id"])
        if data is None:
            raise web.HTTPNotFound(text="There is no such file.")
        # Never under its own type: HTML or SVG would run as a part of this page.
        headers = {"Content-Disposition": "attachment"}
        return web.Response(body=data, content_type="application/octet-stream", headers=headers)


def _query(request: web.Request) -> RunQuery:
    return RunQuery.model_validate(dict(request.query))


async def _body(request: web.Request, limit: int) -> bytes:
    if request.content_length is None:
        raise web.HTTPLengthRequired
    if request.content_length > limit:
        raise web.HTTPRequestEntityTooLarge(
            limit, request.content_length, text=f"That is over the limit of {limit / 2**20:.3g} MB."
        )
    return await request.clone(client_max_size=limit + 1).read()
