"""Between a checkout's files and git.

The checkout's own `.git` is a throw-away copy for the agent to read. The gateway never runs git
there, nor in any repository that the agent made.
"""

import asyncio
import os
import re
import secrets
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path

from gateway.team.repository.git import Git, read, write
from gateway.tools.workspace.workspace import UPLOADS

_UNTRACKED = ("--others", "--exclude-standard", f"--exclude=/{UPLOADS}")


async def snapshot(git: Git, root: Path) -> str:
    """The tree of the files as they are.

    Not `git add`: that runs git inside nested repositories, under their configuration, and
    records a link to each in place of its files.
    """
    fields = await git.fields("diff-files", "--name-status", "--ignore-submodules=all")
    changed: list[str] = []
    gone: list[str] = []
    for status, path in zip(fields[::2], fields[1::2], strict=True):
        is_file = os.path.islink(root / path) or os.path.isfile(root / path)
        (changed if status != "D" and is_file else gone).append(path)
    await _update(git, gone, "--force-remove")
    placeholders: set[str] = set()
    while True:
        found = await git.fields("ls-files", *_UNTRACKED)
        # Git lists a nested repository as a folder, unless it already tracks something in there.
        if not (nested := {f"{p}.threadgate" for p in found if p.endswith("/")} - placeholders):
            break
        placeholders |= nested
        empty = await git("hash-object", "-w", "--stdin")
        entries = "".join(f"100644 {empty}\t{path}\0" for path in nested)
        await git("update-index", "-z", "--index-info", stdin=entries)
    added = [path for path in found if not path.endswith("/")]
    await _update(git, [*placeholders, *changed, *added], "--add", "--remove", "--replace")
    return await git("write-tree")


async def ignored(git: Git) -> set[str]:
    return set(await git.fields("ls-files", *_UNTRACKED, "--ignored", "--directory"))


def keep_ignoring(git: Git, paths: Iterable[str]) -> None:
    exclude = git.directory / "info/exclude"
    # A pattern is one line, so a line break in a name is matched by a wildcard.
    patterns = (re.sub(r"[\\*?\[ ]", r"\\\g<0>", path).replace("\n", "?") for path in paths)
    write(exclude, read(exclude) + "".join(f"/{pattern}\n" for pattern in patterns))


async def show_history(
    git: Git, root: Path, branch: str, commits: dict[str, str], stores: Iterable[Path]
) -> None:
    """Make the checkout's `.git` anew. `commits` has one for each branch to show."""
    view, draft = root / ".git", git.directory / "trash" / secrets.token_hex(8)
    stored_in = (os.path.relpath(store, view / "objects") for store in stores)
    for name, text in {
        "HEAD": f"ref: refs/heads/{branch}\n",
        "config": "[core]\nrepositoryformatversion = 0\n",
        "info/exclude": f"/{UPLOADS}\n{read(git.directory / 'info/exclude')}",
        "objects/info/alternates": "".join(f"{store}\n" for store in stored_in),
        **{f"refs/heads/{name}": f"{commit}\n" for name, commit in commits.items()},
    }.items():
        write(draft / name, text)
    shutil.copy2(git.directory / "index", draft)
    _set_aside(git, view)
    draft.rename(view)
    await _empty_trash(git)


async def clear(git: Git, root: Path) -> None:
    """Remove all but the uploads, which no commit could bring back."""
    for path in list(root.iterdir()):
        if path.name != UPLOADS:
            _set_aside(git, path)
    if not any(root.iterdir()):
        root.rmdir()
    (git.directory / "info/exclude").unlink(missing_ok=True)
    await _empty_trash(git)


async def _update(git: Git, paths: Collection[str], *options: str) -> None:
    if paths:
        await git("update-index", *options, "-z", "--stdin", stdin="\0".join(paths) + "\0")


def _set_aside(git: Git, path: Path) -> None:
    """A rename is over at once and follows no link. Deleting can take its time."""
    if os.path.lexists(path):
        (trash := git.directory / "trash").mkdir(exist_ok=True)
        path.rename(trash / secrets.token_hex(8))


async def _empty_trash(git: Git) -> None:
    for path in list(git.directory.glob("trash/*")):
        if path.is_symlink() or not path.is_dir():
            path.unlink(missing_ok=True)
        else:
            await asyncio.to_thread(shutil.rmtree, path, ignore_errors=True)
