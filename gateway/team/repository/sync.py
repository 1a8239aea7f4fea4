"""The `sync_branch` tool: merges other people's commits into the conversation's branch."""

from dataclasses import dataclass

from gateway.controller.tool_context import ToolContext
from gateway.team.repository import merging
from gateway.team.repository.attribution import Attribution
from gateway.team.repository.branch import Branch, CheckoutPaths
from gateway.team.repository.checkout import checkout_of
from gateway.team.repository.git import GitError
from gateway.team.repository.remote import Fetched
from gateway.team.repository.submodules import refusal_for
from gateway.tools.tool import ToolError, as_tool


@dataclass(frozen=True)
class Incoming:
    """A branch of the remote that has commits which ours lacks, and how merging it would go."""

    label: str  # "origin/main"
    commit: str
    merge: merging.Merge


async def sync_branch(context: ToolContext) -> str:
    """Merge the default branch, and commits that others pushed to this branch, into your files.

    Background commands are stopped.
    """
    await context.workspace.servers.stop(context.thread_id)  # they could redirect git's writes
    try:
        return await merge_others(checkout_of(context).paths, Attribution.of(context.lease.thread))
    except GitError as error:
        raise ToolError(f"The branch could not be synced: {error}") from None


SYNC_BRANCH = as_tool(sync_branch, category="edit")


async def merge_others(paths: CheckoutPaths, attribution: Attribution) -> str:
    """Fetch and merge, and report to the model what it has to resolve."""
    fetched, report = await paths.remote.fetch(), []
    async with paths.branch() as branch:
        await branch.commit(attribution)
        for name in (branch.name, fetched.default):
            if found := await incoming(branch, fetched, name):
                await take(branch, fetched, found, attribution)
                report += [f"Merged {found.label}.", *found.merge.messages]
        await branch.show()
        marked = await branch.with_markers()
    report = report or ["There is nothing new to merge."]
    if marked:
        report.append(
            f"These files hold conflict markers: {', '.join(marked)}. Edit each to keep what both "
            "sides meant. The merge is then committed for you."
        )
    return "\n".join(report)


async def incoming(branch: Branch, fetched: Fetched, name: str | None) -> Incoming | None:
    """What merging the remote's branch `name` would bring, if anything. No file changes."""
    git, commit = branch.git, fetched.branches.get(name or "")
    if not commit or await git.contains("HEAD", commit):
        return None
    await git.set_refs({f"refs/remotes/origin/{name}": commit})  # its name labels the markers
    merge = await merging.merge(git, branch.name, f"origin/{name}")
    return Incoming(f"origin/{name}", commit, merge)


async def take(branch: Branch, fetched: Fetched, found: Incoming, attribution: Attribution) -> None:
    """Commit the merge and check it out. The branch's own files must all be committed."""
    git = branch.git
    if written := await branch.written_in_submodules():
        raise GitError(refusal_for(written))
    shared = await git("merge-base", "HEAD", found.commit, may_fail=True)
    if shared == await git("rev-parse", "HEAD"):
        commit = found.commit
    else:
        title = f"Merge {found.label} into {branch.name}"
        message = attribution.model_copy(update={"title": title}).message()
        commit = await branch.next_commit(found.merge.tree, message, found.commit)
    branch.conflicts.set([*branch.conflicts.get(), *found.merge.conflicts])
    await branch.checkpoints.take_in(shared or branch.base, found.commit)
    base = await merging.newest_shared(git, commit, fetched.tip or branch.base, branch.base)
    await branch.move(commit, base)
