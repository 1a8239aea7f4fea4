"""`publish`: a preview pins one commit and checks it, and approving the card pushes that commit.

Every step looks first at what is done already, so the call is safe to repeat.
"""

import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from gateway.controller.records import Record
from gateway.controller.tool_context import ToolContext
from gateway.masking import mask
from gateway.team.forges.connect import NoForge
from gateway.team.forges.port import Description, Forge, ForgeError, PullRequest, Unavailable
from gateway.team.repository import merging, sync
from gateway.team.repository.attribution import Attribution
from gateway.team.repository.branch import Branch
from gateway.team.repository.checkout import CheckResult, caveats, checkout_of
from gateway.team.repository.git import GitError, read, write
from gateway.team.repository.publishing import card, description, screening
from gateway.team.repository.remote import Fetched, Remote
from gateway.team.repository.submodules import refusal_for
from gateway.tools.tool import (
    Arguments,
    AskAgain,
    Block,
    Display,
    Preview,
    Tool,
    ToolError,
    as_tool,
)

# Told the branch and commit before a pull request is opened, and also its number once known.
Watch = Callable[[ToolContext, str, str, int | None], Awaitable[None]]
# Runs the repository's checks on a fresh copy of a commit.
RunChecks = Callable[[str, ToolContext], Awaitable[list[CheckResult]]]

_LONGEST_TITLE = 240  # Gitea and GitLab take 255, with their prefix for a draft
_ONLY_A_DRAFT = "Not every check passed, so this can be published only as a draft."


class Proposal(Record):
    """What a card showed, and so all that its approval lets leave."""

    branch: str
    commit: str
    into: str | None  # the default branch
    has_changes: bool
    conflicts: tuple[str, ...]  # with the default branch
    checks: tuple[CheckResult, ...] = ()
    has_forge: bool = True


def publish_tool(run_checks: RunChecks, watch: Watch | None = None) -> Tool:
    """The tool. `watch` follows the pull requests that it opens."""

    async def publish(title: str, context: ToolContext, body: str = "", draft: bool = False) -> str:
        """Push this conversation's branch and open or update its pull request.

        Background commands stop and the checks run first. If one fails, fix it or use `draft`.
        `title` and `body` describe the whole branch, and replace those that you gave before.
        """
        proposal = Proposal.model_validate(context.pinned)
        text = Description(_title(title), body, draft)
        return await _Publication(context, proposal, text, watch).run()

    return as_tool(
        publish, category="other", always_asks=True, preview=partial(_preview, run_checks)
    )


async def _preview(run_checks: RunChecks, arguments: Arguments, context: ToolContext) -> Preview:
    title, body, draft = _title(arguments["title"]), mask(arguments["body"]), arguments["draft"]
    if len(body) > description.LONGEST_TEXT:
        raise ToolError(f"Shorten the body to {description.LONGEST_TEXT:,} characters.")
    checkout = checkout_of(context)
    await checkout.servers.stop(context.thread_id)
    try:
        fetched = await checkout.paths.remote.fetch()
        async with checkout.paths.branch() as branch:
            outgoing = await _prepare(branch, fetched, Attribution.of(context.lease.thread), title)
            proposal = await _propose(branch, fetched)
            content, cautions = await card.content(branch, outgoing.commits)
            if ignored := await branch.kept_and_ignored():
                cautions.append(f"Ignored by git, so left out: {', '.join(ignored[:10])}.")
    except GitError as error:
        raise ToolError(f"Not published: {str(error).rstrip('.')}.") from None

    checks = await run_checks(proposal.commit, context)
    if failed := [one for one in checks if one.status != 0]:
        if not draft:
            raise ToolError(_failures(failed))
        cautions[:0] = [_ONLY_A_DRAFT, *caveats(failed)]
    if proposal.conflicts:
        cautions.append(_conflicts(proposal))
    if not proposal.has_forge:
        cautions.append("No forge is connected, so the branch is pushed with no pull request.")
    results = "\n".join(f"{one.sign} {one.command}: {one.outcome}" for one in checks)
    target = f"{proposal.branch} → {proposal.into}" if proposal.into else proposal.branch
    blocks = (
        Block(f"{target}, at {proposal.commit[:10]}", "Branch"),
        Block(f"{title}\n\n{body}".strip(), "Pull request" if proposal.has_forge else "Summary"),
        Block(results or "None are set, so none were run.", "Checks"),
        *content,
    )
    question = "Ready to publish this as a draft?" if draft else "Ready to publish this?"
    brief = tuple(one.model_copy(update={"output": ""}) for one in checks)
    return Preview(
        Display(question, blocks, tuple(cautions), summary=f"publish: {title}", quiet=True),
        proposal.model_copy(update={"checks": brief}).model_dump(mode="json"),
    )


async def _prepare(
    branch: Branch, fetched: Fetched, attribution: Attribution, title: str
) -> screening.Outgoing:
    """Make HEAD a commit that may be pushed, and that needs no force."""
    await branch.commit(attribution)
    if written := await branch.written_in_submodules():
        raise GitError(refusal_for(written))
    if theirs := await sync.incoming(branch, fetched, branch.name):
        if conflicts := ", ".join(theirs.merge.conflicts):
            raise GitError(
                f"someone pushed commits to {branch.name} that conflict with yours in {conflicts}. "
                "Nothing was overwritten. Call sync_branch, resolve them, and publish again"
            )
        await sync.take(branch, fetched, theirs, attribution)
    if fetched.tip and fetched.default != branch.name:  # part of the branch may have been merged
        base = await merging.newest_shared(branch.git, "HEAD", fetched.tip, branch.base)
        await branch.git.set_refs({branch.base: base})
    return await screening.make_fit(branch, fetched, title)


async def _propose(branch: Branch, fetched: Fetched) -> Proposal:
    git, published = branch.git, fetched.branches.get(branch.name)
    has_changes = bool(await git.changes(branch.base, "HEAD"))
    if not has_changes and (not published or await git.contains(branch.base, "HEAD")):
        raise ToolError("There is nothing to publish: no file has changed.")
    default = await sync.incoming(branch, fetched, fetched.default)
    return Proposal(
        branch=branch.name,
        commit=await git("rev-parse", "HEAD"),
        into=None if fetched.default == branch.name else fetched.default,
        has_changes=has_changes,
        conflicts=default.merge.conflicts if default else (),
        has_forge=branch.paths.remote.has_forge,
    )


class _Publication:
    """One approved call, from the push to the pull request."""

    def __init__(
        self, context: ToolContext, proposal: Proposal, text: Description, watch: Watch | None
    ) -> None:
        self._context, self._proposal, self._text, self._watcher = context, proposal, text, watch
        self._paths = checkout_of(context).paths
        self._remote: Remote = self._paths.remote

    async def run(self) -> str:
        proposal = self._proposal
        try:
            fetched = await self._remote.fetch()
            async with self._paths.branch() as branch:
                large = await self._confirm(branch, fetched)
                proof = await self._proof(branch)
                await self._hold_back()
                await self._remote.push(branch.git, proposal.commit, proposal.branch, large)
        except (GitError, ForgeError) as error:
            raise ToolError(f"Not published: {error}") from None
        pushed = f"Pushed the branch {proposal.branch}."
        try:
            outcome = await self._pull_request(self._remote.forge(), proof)
        except NoForge as why:
            outcome = f"No pull request: {why}"
        except ForgeError as error:
            why_not = f"Its pull request failed, and is safe to retry. {error}"
            raise ToolError(f"{pushed} {why_not}") from None
        conflicts = f"\n{_conflicts(proposal)} sync_branch starts to resolve that."
        return f"{pushed} {outcome}{conflicts if proposal.conflicts else ''}"

    async def _confirm(self, branch: Branch, fetched: Fetched) -> set[str]:
        """Make sure that the card still holds. Returns the LFS content to send."""
        proposal, published = self._proposal, fetched.branches.get(branch.name)
        if branch.name != proposal.branch or not await branch.git.resolve(proposal.commit):
            raise AskAgain("The branch has changed since the last card.")
        if proposal.into and proposal.into != fetched.default:
            raise AskAgain("The default branch has changed since the last card.")
        if self._remote.has_forge and not proposal.has_forge:
            raise AskAgain("A forge has been connected since the last card.")
        if published and not await branch.git.contains(proposal.commit, published):
            raise AskAgain("Someone pushed to the branch since the last card.")
        outgoing = await screening.outgoing(branch, proposal.commit, fetched)
        if not outgoing.is_fit:
            raise AskAgain("The last card's commits held a secret that was not known then.")
        return outgoing.large

    async def _proof(self, branch: Branch) -> description.Proof:
        proposal = self._proposal
        ours = ("--first-parent", "--reverse", "--format=%b", "--committer=<threadgate@localhost>")
        history = await branch.git("log", *ours, f"{branch.base}..{proposal.commit}")
        trailers = "\n".join([history, *Attribution.of(self._context.lease.thread).trailers])
        askers, approvers = (
            [*dict.fromkeys(re.findall(rf"(?m)^{role}-by: (.*)", trailers))]
            for role in ("Requested", "Approved")
        )
        plans = await branch.checkpoints.unmerged()
        return description.Proof(
            proposal.commit, plans, askers, approvers, proposal.checks, self._text.draft
        )

    async def _hold_back(self) -> None:
        """Make an open pull request a draft before a commit that fails its checks arrives there."""
        if all(one.status == 0 for one in self._proposal.checks):
            return
        with suppress(NoForge):
            forge = self._remote.forge()
            pull = await self._find(forge)
            if pull and pull.state == "open" and not pull.draft:
                await forge.update_pull_request(pull, Description(pull.title, pull.body, True))

    async def _pull_request(self, forge: Forge, proof: description.Proof) -> str:
        proposal = self._proposal
        if not proposal.into:
            return "No pull request: the repository has no other branch to merge it into."
        if not (pull := await self._find(forge)):
            if not proposal.has_changes:
                return "No pull request: it changes no file."
            done, pull = "Opened", await self._open(forge, proposal.into, self._describe(proof))
        elif pull.state == "open":
            text = self._describe(proof, pull)
            done, pull = "Updated", await forge.update_pull_request(pull, text)
        else:
            return f"Its pull request was {pull.state} at this very commit: {pull.url}"
        await self._watch(pull.number)
        return f"{done} the {'draft ' if pull.draft else ''}pull request {pull.url}"

    async def _open(self, forge: Forge, into: str, text: Description) -> PullRequest:
        await self._watch(None)  # first, so that no crash can leave one unwatched
        try:
            return await forge.open_pull_request(self._proposal.branch, into, text)
        except Unavailable:
            if found := await self._find(forge):  # only the answer was lost
                return found
            raise

    def _describe(self, proof: description.Proof, pull: PullRequest | None = None) -> Description:
        """Also notes the lines that we write, to tell them later from those that people add."""
        file, text = self._paths.directory / "described", self._text
        written = set(read(file).split("\n")) - {""}
        write(file, "\n".join({*written, *description.body(proof, text.body).split("\n")}))
        body = description.body(proof, text.body, pull.body if pull else "", written)
        is_held_by_someone = bool(pull and pull.draft and not description.says_draft(pull.body))
        return Description(text.title, body, text.draft or is_held_by_someone)

    async def _find(self, forge: Forge) -> PullRequest | None:
        return await forge.find_pull_request(self._proposal.branch, self._proposal.commit)

    async def _watch(self, number: int | None) -> None:
        if self._watcher:
            await self._watcher(self._context, self._proposal.branch, self._proposal.commit, number)


def _title(given: str) -> str:
    if not 0 < len(title := " ".join(mask(given).split())) <= _LONGEST_TITLE:
        raise ToolError(f"Give the pull request a title, of at most {_LONGEST_TITLE} characters.")
    return title


def _failures(failed: list[CheckResult]) -> str:
    outputs = (f"$ {one.command}\n{one.output}" for one in failed)
    advice = (
        "Not published: these checks did not pass on a fresh copy of the commit, which has no "
        "ignored files. Fix the cause and publish again, or publish with draft=true."
    )
    return "\n\n".join([advice, *caveats(failed), *outputs])


def _conflicts(proposal: Proposal) -> str:
    return f"It conflicts with {proposal.into} in {', '.join(proposal.conflicts[:10])}."
