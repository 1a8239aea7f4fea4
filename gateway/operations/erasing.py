"""Removes a conversation's files. A command may have left links anywhere, and none is followed."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from gateway.chat.settings import ChatThread
from gateway.models.messages import Message
from gateway.operations.folders import Folders
from gateway.team import disk
from gateway.tools.workspace.uploads import OUTPUTS, UPLOADS

_KEPT_OUTPUT = re.compile(rf"{re.escape(OUTPUTS)}/[0-9a-f]+\.txt")


def files_of(message: Message) -> list[str]:
    """The paths of a message's uploads, and of the long output that its results point to."""
    outputs = (path for one in message.tool_results for path in _KEPT_OUTPUT.findall(one.result))
    return [*message.uploads, *outputs]


def conversation(folders: Folders, thread: ChatThread, *, keep_branch: bool = False) -> None:
    """Remove its own folder and its checkouts, or of those only what people sent."""
    disk.delete(folders.own(thread.resource_id, thread.scope))
    for checkout in folders.checkouts(thread.resource_id, thread.scope):
        disk.delete(checkout / "files" / UPLOADS if keep_branch else checkout)


def uploads(folders: Folders, thread: ChatThread, paths: Sequence[str]) -> None:
    """Remove these files, and the kept output of commands, which may repeat an upload."""
    outputs = {path for path in paths if _KEPT_OUTPUT.fullmatch(path)}
    names = [PurePosixPath(path).name for path in paths if path not in outputs]
    checkouts = folders.checkouts(thread.resource_id, thread.scope)
    own = [folders.own(thread.resource_id, thread.scope), *(one / "files" for one in checkouts)]
    for root in [*own, folders.shared] if folders.shared else own:
        if not (root / UPLOADS).is_symlink():
            if names or root in own:  # other conversations' output lies in a shared folder too
                disk.delete(root / OUTPUTS)
            elif not (root / OUTPUTS).is_symlink():
                for file in filter(Path.is_file, (root / path for path in outputs)):
                    file.unlink()
            for file in filter(Path.is_file, (root / UPLOADS / name for name in names)):
                file.unlink()
