"""What happens to one payload, however it came: store it, acknowledge it, show the response."""

import asyncio
import logging
import time

from slack_bolt.async_app import AsyncApp
from slack_bolt.authorization import AuthorizeResult
from slack_bolt.response import BoltResponse

from channels.slack import render
from channels.slack.api import SILENT, Api
from channels.slack.inbound import FIELD, MALFORMED, Json, Reader
from gateway.chat.port import (
    ChannelError,
    Click,
    Command,
    Form,
    Host,
    Incoming,
    Message,
    Response,
    Whisper,
)
from gateway.tasks import Tasks

log = logging.getLogger(__name__)

_PATIENCE = 2.2  # of the 3 s that Slack allows a click, a command or a form
_NOT_STORED = Whisper("That could not be saved, so nothing happened. Please try again.")


async def _authorize(team_id: str | None) -> AuthorizeResult:
    """Bolt's default logs in again, which holds up the first event while later ones pass."""
    return AuthorizeResult(enterprise_id=None, team_id=team_id)


class Receiver:
    """Lives as long as one `listen`. Bolt checks signatures and answers Slack's URL checks."""

    def __init__(self, api: Api, reader: Reader, host: Host, signing_secret: str) -> None:
        self.host = host
        self._api, self._reader = api, reader
        self.tasks = Tasks()
        self.app = AsyncApp(
            name="threadgate",
            logger=SILENT,
            client=api.client,
            authorize=_authorize,
            signing_secret=signing_secret,
            request_verification_enabled=bool(signing_secret),
            ignoring_self_events_enabled=False,
            attaching_function_token_enabled=False,
        )
        # As middleware, because Bolt does not acknowledge a payload that matches no listener,
        # and Slack turns off the events of an app that leaves too many unacknowledged.
        self.app.use(self._handle)

    async def _handle(self, body: Json) -> BoltResponse:
        try:
            incoming = self._reader.incoming(body, time.time())
        except MALFORMED as error:
            log.warning("Skipped an unreadable Slack payload: %s", type(error).__name__)
            incoming = None
        if incoming is None:
            return BoltResponse(status=200)
        if "event" in body or isinstance(incoming, Message):  # Slack repeats these after a 500
            if (response := await self._store(incoming)) is _NOT_STORED:
                return BoltResponse(status=500)
            if isinstance(response, Whisper):
                self.tasks.spawn(self._whisper(incoming, response.text))
            return BoltResponse(status=200)
        return BoltResponse(status=200, body=await self._interact(incoming, body))

    async def _store(self, incoming: Incoming) -> Response:
        try:
            return await self.host.receive(incoming)
        except Exception as error:
            log.error("Could not store %s: %s", incoming.conversation.key, type(error).__name__)
            return _NOT_STORED

    async def _interact(self, incoming: Click | Command, body: Json) -> Json | str:
        """The acknowledgement's body. Slack never repeats a click, so a failure is shown."""
        storing = self.tasks.spawn(self._store(incoming))
        await asyncio.wait([storing], timeout=_PATIENCE)
        if storing.done() and isinstance(response := storing.result(), Whisper):
            if isinstance(incoming, Command):  # this way works even where the bot is no member
                return render.whisper(response.text) | {"response_type": "ephemeral"}
            if response is _NOT_STORED and incoming.text is not None:  # keep what was typed
                return {"response_action": "errors", "errors": {FIELD: response.text}}
        self.tasks.spawn(self._show(storing, incoming, body["trigger_id"]))
        return ""

    async def _show(
        self, storing: asyncio.Task[Response], incoming: Click | Command, trigger: str
    ) -> None:
        response, where = await storing, incoming.conversation
        if isinstance(response, Form):
            try:
                view = render.modal(response, where)
                await self._api.call("views.open", trigger_id=trigger, view=view)
                return
            except ChannelError as error:
                log.warning("Could not open a form in %s: %s", where.key, error)
                response = Whisper(response.otherwise)
        if response:
            await self._whisper(incoming, response.text)

    async def _whisper(self, incoming: Incoming, text: str) -> None:
        where = incoming.conversation
        try:
            await self._api.call(
                "chat.postEphemeral", **render.ephemeral(where, incoming.author, text)
            )
        except ChannelError as error:
            log.warning("Could not whisper in %s: %s", where.key, error)
