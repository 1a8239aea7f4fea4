"""What the card for `publish` shows: all that would leave, and what the checks made of it."""

import re
from collections.abc import Sequence

from gateway.team.repository import diff
from gateway.team.repository.branch import Branch
from gateway.team.repository.publishing.screening import Commit
from gateway.tools.tool import Block

_LONGEST_PATCH = 400_000  # characters; the card is stored with its call
_ADDITION = re.compile(r'\+(?!\+\+ [b/"])|Binary files ')  # not the `+++ b/path` of a heading


async def content(branch: Branch, commits: Sequence[Commit]) -> tuple[list[Block], list[str]]:
    """The card's blocks for the commits, the files and the patch, and its cautions about them."""
    blocks, cautions = [], []
    if commits:
        listed = "\n".join(f"{one.id[:10]} {one.subject}" for one in commits)
        blocks.append(Block(listed, "New commits"))
    files = await diff.summary(branch, branch.base, "HEAD", limit=1000)
    blocks.append(Block(files or "None differs from the default branch.", "Files"))
    patches = await _patches(branch, branch.base, "HEAD")
    if passing := await _only_in_history(branch, commits, patches):
        cautions.append("Earlier commits hold lines that were removed again. They are pushed too.")
    left_out = _shorten(patches) + _shorten(passing)
    if patches:
        blocks.append(Block("".join(patches).rstrip("\n"), "Patch", "diff"))
    if passing:
        blocks.append(Block("".join(passing).rstrip("\n"), "Only in earlier commits", "diff"))
    if left_out:
        cautions.append(f"{left_out} of the files are too large to show here. /diff has them.")
    return blocks, cautions


async def _patches(branch: Branch, before: str, after: str) -> list[str]:
    """One patch for each file."""
    text = await branch.git("diff-tree", *diff.PLAINLY, "--patch", before, after)
    return re.split(r"(?m)^(?=diff --git )", f"{text}\n")[1:]


async def _only_in_history(
    branch: Branch, commits: Sequence[Commit], patches: list[str]
) -> list[str]:
    """What a commit adds that the whole patch does not show, because a later one removed it."""
    shown, found = _lines(patches), []
    for one in commits[:-1]:
        final = await branch.git.changes(one.id, "HEAD")
        if final.keys().isdisjoint(one.changes):
            continue
        own, *others = [await _patches(branch, parent, one.id) for parent in one.parents]
        merged = [*map(_lines, others)]  # what a merge only brought in is on the remote already
        for patch in own:
            heading, *lines = patch.split("\n")
            added = {line for line in lines if _ADDITION.match(line)} - shown
            if unseen := added.intersection(*merged):
                found.append("\n".join([heading, *(line for line in lines if line in unseen), ""]))
    return found


def _lines(patches: list[str]) -> set[str]:
    return {line for patch in patches for line in patch.split("\n")}


def _shorten(patches: list[str]) -> int:
    """Cut the largest down to their headings until all fit, so that no small change is lost."""
    size, count = sum(map(len, patches)), 0
    for number in sorted(range(len(patches)), key=lambda n: -len(patches[n])):
        if size <= _LONGEST_PATCH:
            break
        size, count = size - len(patches[number]), count + 1
        patches[number] = patches[number].partition("\n")[0] + "\n[too large to show]\n"
    return count
