"""The `publish` tool. Every step looks first at what is done already, so it is safe to repeat."""

from gateway.controller.tool_context import ToolContext
from gateway.masking import mask
from gateway.team.repository.attribution import Attribution
from gateway.team.repository.branch import Branch
from gateway.team.repository.checkout import Checkout
from gateway.team.repository.git import GitError
from gateway.team.repository.github import GitHubError, PullRequests
from gateway.team.repository.remote import Remote
from gateway.tools.tool import ToolError, as_tool


async def publish(title: str, context: ToolContext, body: str = "") -> str:
    """Push this conversation's branch and open or update its pull request, when asked to.

    Your changes are committed for you: never run git commit or git push.
    """
    if not (title := " ".join(title.split())):
        raise ToolError("Give the pull request a title.")
    assert isinstance(context.workspace, Checkout)
    paths, attribution = context.workspace.paths, Attribution.of(context.lease.thread)
    try:
        async with paths.branch() as branch:
            await branch.commit(
                attribution.model_copy(update={"title": attribution.title or title})
            )
            return await _publish(paths.remote, branch, mask(title), mask(body))
    except GitError as error:
        raise ToolError(f"Not published: {error}") from None


PUBLISH = as_tool(publish, category="other", always_asks=True)


async def _publish(remote: Remote, branch: Branch, title: str, body: str) -> str:
    name, heads = branch.name, await remote.heads(branch.git)
    has_changes = bool(await branch.changed(branch.base, "HEAD"))
    if not has_changes and name not in heads.branches:
        raise ToolError("There is nothing to publish: no file has changed.")
    commit = await branch.git("rev-parse", "HEAD")
    if heads.branches.get(name, commit) != commit:
        commit = await _joined(branch, commit, await remote.fetch(branch.git, name))
    await remote.push(branch.git, commit, name)

    pushed = f"Pushed the branch {name}."
    if not remote.token:
        return f"{pushed} No pull request: {remote.token_env} is not set."
    if not remote.github:
        return f"{pushed} No pull request: repository.github does not name a GitHub repository."
    if heads.default in (None, name):
        return f"{pushed} No pull request: the repository has no other branch to merge it into."
    pulls = PullRequests(remote)
    try:
        if found := await pulls.find(name, commit):
            return f"{pushed} Its pull request is {found}"
        if not (has_changes or await _takes_back(remote, branch, heads.default or "")):
            return f"{pushed} No pull request: it changes no file."
        opened = await pulls.open(name, commit, heads.default or "", title, body)
    except (GitError, GitHubError) as error:
        raise ToolError(
            f"{pushed} Its pull request failed, and is safe to retry. {error}"
        ) from None
    return f"{pushed} Opened the pull request {opened}"


async def _takes_back(remote: Remote, branch: Branch, default: str) -> bool:
    """Files that are as they began are a change too, once part of the branch has been merged."""
    tip = await remote.fetch(branch.git, default)
    unmerged = (await branch.git("rev-list", "HEAD", f"^{tip}", f"^{branch.base}")).split()
    return bool(unmerged and await branch.changed(f"{unmerged[-1]}^", "HEAD"))


async def _joined(branch: Branch, ours: str, theirs: str) -> str:
    """What to push so that others' commits stay. They never enter the checkout, or an undo would
    take them back too."""
    git = branch.git
    if await git.contains(ours, theirs):
        return ours
    if await git.contains(theirs, ours):
        return theirs
    try:
        tree = await git("merge-tree", "--write-tree", theirs, ours)
    except GitError as error:
        if error.status != 1:
            raise
        why = f"someone else has pushed changes to {branch.name} that conflict with these"
        raise GitError(f"{why}. Nothing was overwritten.") from None
    return await git.commit(tree, "Merge the conversation's latest work\n", theirs, ours)
