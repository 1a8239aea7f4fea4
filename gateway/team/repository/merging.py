"""Merges of trees. They touch no ref and no checked-out file."""

import re
from dataclasses import dataclass

from gateway.team.repository.git import Git, GitError

# Where both sides changed the same lines, this driver keeps theirs.
_PREFER_THEIRS = ("merge.default=theirs", "merge.theirs.driver=git merge-file --theirs %A %O %B")


@dataclass(frozen=True)
class Merge:
    """The outcome of a merge. Where text conflicts, the tree holds conflict markers."""

    tree: str
    conflicts: tuple[str, ...]  # paths
    messages: tuple[str, ...]  # git's line on each conflict


async def merge(git: Git, ours: str, theirs: str) -> Merge:
    """Merge two commits. Their names, as given, label the conflict markers."""
    options = ("--write-tree", "--name-only", "--allow-unrelated-histories")
    fields = await git.fields("merge-tree", *options, ours, theirs, may_fail=True)
    if not fields:
        raise GitError(f"git could not merge {theirs}")
    end = fields.index("") if "" in fields else len(fields)
    messages = (text.strip() for text in fields[end:] if re.match(r"CONFLICT .*: ", text))
    return Merge(fields[0], tuple(fields[1:end]), tuple(messages))


async def apply(git: Git, tree: str, before: str, after: str) -> str:
    """`tree` with the change from `before` to `after`. Where they conflict, that change wins."""
    base = await git.commit(f"{before}^{{tree}}", "base")
    ours, theirs = [await git.commit(f"{one}^{{tree}}", "side", base) for one in (tree, after)]
    merged = await merge(git.using(*_PREFER_THEIRS), ours, theirs)
    if not merged.conflicts:
        return merged.tree
    differing = await git.changes(merged.tree, theirs)
    won = {path: differing[path] for path in merged.conflicts if path in differing}
    return await git.make_tree(won, merged.tree)


async def newest_shared(git: Git, commit: str, default: str, base: str) -> str:
    """The newest commit of the default branch that `commit` contains; `base` if none is newer."""
    shared = await git("merge-base", commit, default, may_fail=True)
    is_newer = shared and not await git.contains(base, shared)
    return shared if is_newer else base


async def has_landed(git: Git, commit: str, default: str, base: str) -> bool:
    """Whether the default branch has all the work of `commit`.

    A squashed merge shows only in the files, which others may have changed before or since.
    """
    start = await newest_shared(git, commit, default, base)
    if await git.contains(start, commit):
        return True
    changed, theirs = await git.changes(start, commit), await git.versions(start, default)
    doubtful: set[str] = set()
    for path, ours in (await git.versions(start, commit)).items():
        landed = [one for one in theirs.get(path, [])[1:] if one in ours]
        if landed and landed[-1] != ours[-1]:
            return False
        if not landed and path in changed:
            doubtful.add(path)
    if not doubtful or doubtful - theirs.keys():
        return not doubtful
    merged = await merge(git, default, commit)
    return doubtful.isdisjoint([*merged.conflicts, *await git.changes(default, merged.tree)])
