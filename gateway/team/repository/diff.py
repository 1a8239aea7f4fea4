"""`/diff`. It is a timer that is due at once: no run is needed, and no platform waits for git."""

import tempfile
import time
from pathlib import Path

from gateway.chat.markdown import code_block, code_span, escape, visible
from gateway.chat.outbox.store import Notice
from gateway.chat.port import Conversation
from gateway.chat.request import Refused, Request
from gateway.chat.service import ChatService
from gateway.controller.records import Record
from gateway.masking import mask
from gateway.storage.timers import Timer
from gateway.team.repository.branch import Branch, CheckoutPaths
from gateway.team.repository.checkout import Checkout
from gateway.team.repository.git import GitError

TIMER = "diff"
_LARGEST_PATCH = 8 * 2**20
_NOTHING = "Nothing has changed on this conversation's branch."
PLAINLY = ("-r", "--find-renames", "--no-ext-diff", "--no-textconv", "--no-color")


class _Asked(Record):
    to: Conversation
    resource_id: str
    scope: str | None


async def command(hub: ChatService, request: Request) -> None:
    require_checkout(request)
    live = request.core
    asked = _Asked(to=request.conversation, resource_id=live.resource_id, scope=live.scope)
    async with request.change() as change:
        detail = asked.model_dump_json()
        hub.timers.set(change.tx, TIMER, request.reply_key, time.time(), detail)


def require_checkout(request: Request) -> None:
    if not isinstance(request.core.workspace, Checkout):
        raise Refused(f"/{request.command} needs a repository, and this place has none.")


async def post(hub: ChatService, timer: Timer) -> None:
    asked = _Asked.model_validate_json(timer.detail)
    workspace = (await hub.sessions.reopen(asked.resource_id, asked.scope)).workspace
    to = hub.places.current(asked.to)
    if not (isinstance(workspace, Checkout) and (link := hub.channels.get(to.channel))):
        return
    try:
        text, patch = await _changes(workspace.paths, link.channel.limits.upload)
    except GitError as error:
        text, patch = f"⚠️ {escape(f'I could not compare the files: {error}')}", b""
    async with hub.storage.database.transaction() as tx:
        if await timer.claim(tx):
            hub.outbox.say(tx, to, text)
            if patch:
                notice = Notice(to=to, file=("changes.patch", "text/x-diff"))
                hub.outbox.put(tx, timer.key, notice, patch)


async def summary(branch: Branch, before: str, after: str, limit: int = 25) -> str:
    """A line for each file that differs, up to `limit`. Empty if none does."""
    stat = await branch.git("diff-tree", *PLAINLY, f"--stat=100,80,{limit}", before, after)
    return visible(mask(stat))


async def _changes(paths: CheckoutPaths, largest_upload: int) -> tuple[str, bytes]:
    if not paths.exists:
        return _NOTHING, b""
    async with paths.branch() as branch:
        tree = await branch.tree()
        if not (stat := await summary(branch, branch.base, tree)):
            return _NOTHING, b""
        text = f"**Changes on** {code_span(branch.name)}\n{code_block(stat)}"
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "patch")
            options = (*PLAINLY, "--patch", "--binary", f"--output={file}")
            await branch.git("diff-tree", *options, branch.base, tree)
            if (size := file.stat().st_size) > min(largest_upload, _LARGEST_PATCH):
                return f"{text}\nThe patch is {size:,} bytes, too large to post here.", b""
            # In latin-1 every byte maps to itself.
            return text, mask(file.read_bytes().decode("latin-1")).encode("latin-1")
