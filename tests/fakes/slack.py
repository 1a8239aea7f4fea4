"""The Slack simulator with user groups, scopes, refusals on demand and a socket that goes mute."""

import asyncio

from aiohttp import web

from gateway.chat.port import Conversation
from rig import Slack
from rig.records import Refusal
from rig.slack_workspace import CHANNEL

_READS = (".getPermalink", ".info", ".list", ".history", ".replies", ".conversations")


@web.middleware
async def _no_json_for_reads(request, handler):
    """Slack finds none of the arguments of such a call in a JSON body."""
    if request.path.endswith(_READS) and request.content_type == "application/json":
        return web.json_response({"ok": False, "error": "invalid_arguments"})
    return await handler(request)


class FullerSlack(Slack):
    def __init__(self, **options):
        super().__init__(**options)
        self.groups = {}  # member ids, by group id
        self.profiles = {}  # what `users.info` says beyond the usual, by person id
        self.scopes = None
        self.redirect_to = ""
        self.api.methods["usergroups.users.list"] = (20, self._members)
        tier, usual = self.api.methods["users.info"]
        self.api.methods["users.info"] = (
            tier,
            lambda p: {"user": usual(p)["user"] | self.profiles.get(p["user"], {})},
        )
        self.app.router.add_get("/mute", self._mute)
        self.app.router.add_get("/redirect", self._redirect)
        self.app.on_response_prepare.append(self._name_scopes)
        self.app.middlewares.append(_no_json_for_reads)

    def refuse(self, method, code):
        def refusal(_):
            raise Refusal(code, kind="benign")

        self.api.methods[method] = (600, refusal)

    def write(self, user, text, channel=CHANNEL, thread="", **fields):
        """Store a message with any fields, announce it, and return it."""
        stored = self.workspace.store(channel, thread, {"user": user.id, "text": text} | fields)
        self.announce(self.workspace.event(channel, stored))
        return stored

    def announce(self, event):
        self.subscribed.add(event["type"])
        self._echo(event)

    def called(self, method):
        return [call.params for call in self.calls if call.method == method]

    def mute_next_socket(self):
        tier, usual = self.api.methods["apps.connections.open"]
        once = [{"url": f"ws://127.0.0.1:{self.port}/mute"}]
        self.api.methods["apps.connections.open"] = (tier, lambda p: (once or [usual(p)]).pop())

    def _members(self, params):
        if params["usergroup"] not in self.groups:
            raise Refusal("no_such_subteam", kind="benign")
        return {"users": self.groups[params["usergroup"]]}

    async def _mute(self, request):
        socket = web.WebSocketResponse(autoping=False)
        await socket.prepare(request)
        await socket.send_json({"type": "hello", "num_connections": 1})
        await asyncio.Future()

    async def _redirect(self, request):
        raise web.HTTPFound(self.redirect_to)

    async def _name_scopes(self, request, response):
        if self.scopes is not None:
            response.headers["x-oauth-scopes"] = ",".join(self.scopes)


def place(chat):
    """The port's name for one of the simulator's conversations."""
    return Conversation("slack", chat.channel, chat.thread, chat.direct)
