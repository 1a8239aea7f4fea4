"""Answers commands, presses and forms. Discord gives three seconds for the first response."""

import asyncio
import logging
from functools import partial

from channels.discord import render
from channels.discord.api import Api, Json
from channels.discord.inbound import SUBMISSION
from gateway.chat.port import ChannelError, Form, Response, Whisper

_WAIT_SECONDS = 2  # the rest is for the network, both ways
_REPLY, _THINK, _ACKNOWLEDGE, _MODAL = 4, 5, 6, 9  # callback types
_CALLBACK = "/interactions/{webhook_id}/{webhook_token}/callback"
_WEBHOOK = "/webhooks/{webhook_id}/{webhook_token}"

log = logging.getLogger(__name__)


async def answer(api: Api, interaction: Json, outcome: asyncio.Task[Response]) -> None:
    """Respond in time, and follow up if `outcome` is slow. A failure is only logged."""
    try:
        await _answer(api, interaction, outcome)
    except ChannelError as error:
        log.warning("could not answer interaction %s: %s", interaction["id"], error)


async def _answer(api: Api, interaction: Json, outcome: asyncio.Task[Response]) -> None:
    call = partial(api.call, webhook_token=interaction["token"])
    respond = partial(call, "POST", _CALLBACK, webhook_id=interaction["id"])
    follow_up = partial(call, webhook_id=interaction["application_id"])

    await asyncio.wait([outcome], timeout=_WAIT_SECONDS)
    if outcome.done() and (response := outcome.result()):
        if isinstance(response, Form) and interaction["type"] != SUBMISSION:
            await respond({"type": _MODAL, "data": render.modal(response)})
        else:
            await respond({"type": _REPLY, "data": _whisper(response)})
        return

    # Only a press can be acknowledged silently. A command gets a private placeholder.
    silent = "message" in interaction
    placeholder = {"type": _THINK, "data": {"flags": render.EPHEMERAL}}
    await respond({"type": _ACKNOWLEDGE} if silent else placeholder)
    if response := await outcome:
        await follow_up("POST", _WEBHOOK, _whisper(response))
    elif not silent:
        await follow_up("DELETE", _WEBHOOK + "/messages/@original")


def _whisper(response: Form | Whisper) -> Json:
    """A modal can only be the first response, and never to another modal."""
    return render.whisper(response.otherwise if isinstance(response, Form) else response.text)
