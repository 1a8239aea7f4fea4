"""`/diff`. It is a timer that is due at once: no run is needed, and no platform waits for git."""

import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from gateway.chat.conversations.handle import ChannelHandle
from gateway.chat.markdown import code_block, code_span, escape, visible
from gateway.chat.outbox.store import Notice, Outbox
from gateway.chat.port import Conversation
from gateway.chat.request import Refused, Request
from gateway.controller.records import Record
from gateway.masking import mask
from gateway.storage import Storage
from gateway.storage.timers import Timer, Timers
from gateway.team.repository.branch import Branch, CheckoutPaths, PathsOf
from gateway.team.repository.checkout import Checkout
from gateway.team.repository.git import GitError
from gateway.team.repository.publishing.screening import holds_secret

TIMER = "diff"
_LARGEST_PATCH = 8 * 2**20
_NOTHING = "Nothing has changed on this conversation's branch."
PLAINLY = ("-r", "--find-renames", "--no-ext-diff", "--no-textconv", "--no-color")


class _Asked(Record):
    to: Conversation
    resource_id: str
    scope: str | None


class Diffs:
    """Answers `/diff`."""

    def __init__(
        self,
        storage: Storage,
        outbox: Outbox,
        timers: Timers,
        channels: Mapping[str, ChannelHandle],
        paths_of: PathsOf,
    ) -> None:
        self._storage, self._outbox, self._timers = storage, outbox, timers
        self._channels, self._paths_of = channels, paths_of

    async def command(self, request: Request) -> None:
        """Set the timer that posts the answer."""
        require_checkout(request)
        core = request.core
        asked = _Asked(to=request.conversation, resource_id=core.resource_id, scope=core.scope)
        async with request.change() as change:
            detail = asked.model_dump_json()
            self._timers.set(change.tx, TIMER, request.reply_key, time.time(), detail)

    async def post(self, timer: Timer) -> None:
        """Post the summary and the patch."""
        asked = _Asked.model_validate_json(timer.detail)
        paths = self._paths_of(asked.resource_id, asked.scope)
        if not (paths and (handle := self._channels.get(asked.to.channel))):
            return
        try:
            text, patch = await _changes(paths, handle.channel.limits.upload)
        except GitError as error:
            text, patch = f"⚠️ {escape(f'I could not compare the files: {error}')}", b""
        async with self._storage.database.transaction() as tx:
            if await timer.claim(tx):
                self._outbox.say(tx, asked.to, text)
                if patch:
                    notice = Notice(to=asked.to, file=("changes.patch", "text/x-diff"))
                    self._outbox.put(tx, timer.key, notice, patch)


def require_checkout(request: Request) -> None:
    """Refuse a command in a place that has no repository."""
    if not isinstance(request.core.workspace, Checkout):
        raise Refused(f"/{request.command} needs a repository, and this place has none.")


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
            # Binary content is encoded, so a secret in it could not be masked.
            kind = "--patch" if await holds_secret(branch.git, branch.base, tree) else "--binary"
            options = (*PLAINLY, kind, f"--output={file}")
            await branch.git("diff-tree", *options, branch.base, tree)
            if (size := file.stat().st_size) > min(largest_upload, _LARGEST_PATCH):
                return f"{text}\nThe patch is {size:,} bytes, too large to post here.", b""
            # In latin-1 every byte maps to itself.
            return text, mask(file.read_bytes().decode("latin-1")).encode("latin-1")
