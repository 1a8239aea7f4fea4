"""The agent's tools for the forge: `read_issue`, `read_pull_request` and `comment`."""

from collections.abc import Awaitable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Annotated

from pydantic import BeforeValidator, Field, StringConstraints

from gateway.controller.tool_context import ToolContext
from gateway.masking import mask
from gateway.team.forges.port import Check, Forge, ForgeError, PullRequest, Subject, Unavailable
from gateway.team.pull_requests import wording
from gateway.team.pull_requests.voices import signed, sort_voices
from gateway.team.repository.checkout import checkout_of
from gateway.team.repository.remote import Remote
from gateway.tools.sandbox.capture import plain_text
from gateway.tools.tool import (
    MAX_OUTPUT,
    Arguments,
    Block,
    Display,
    Output,
    Tool,
    ToolError,
    as_tool,
)

Number = Annotated[int, Field(ge=1), BeforeValidator(lambda it: str(it).strip().lstrip("#!"))]
Page = Annotated[int, Field(ge=1)]
Body = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=20_000)]

_PAGE = MAX_OUTPUT - 1000  # characters, which leaves room for the lines around them
_LOGS = 5  # of the failed checks
_LOG_END = 5000  # characters of each


async def read_issue(number: Number, context: ToolContext, page: Page = 1) -> str:
    """Read an issue of this repository, with its comments."""
    with _forge_of(context) as forge:
        issue = await forge.issue(number)
        comments = await _part("comments", _comments(forge, "issue", number))
    labels = f"\nLabels: {', '.join(issue.labels)}" if issue.labels else ""
    opening = f"{issue.author.login} opened it: {issue.title}{labels}\n\n{issue.body}"
    heading = f"Issue #{number} is {'open' if issue.is_open else 'closed'}: {issue.url}"
    return _page(heading, [wording.quoted(opening), *comments], page)


async def read_pull_request(number: Number, context: ToolContext, page: Page = 1) -> str:
    """Read a pull request: its checks with failed jobs' logs, reviews, comments and diff."""
    with _forge_of(context) as forge:
        pull = await forge.pull_request(number)
    opening = f"{pull.author.login} wants to merge {pull.branch} into {pull.base}: {pull.title}"
    parts = [
        wording.quoted(f"{opening}\n\n{pull.body}"),
        *await _part("checks", _checks(forge, pull)),
        *await _part("comments", _comments(forge, "pull_request", number)),
        *await _part("diff", _diff(forge, number)),
    ]
    state = "a draft" if pull.draft and pull.state == "open" else pull.state
    heading = (
        f"Pull request #{number} is {state}{' and has conflicts' * bool(pull.conflicts)}: "
        f"{pull.url}\nIts head is {pull.commit[:12]}, which git has as pull/{number}/head."
    )
    return _page(heading, parts, page)


async def comment(
    number: Number, body: Body, context: ToolContext, on: Subject = "pull_request"
) -> Output:
    """Post a comment on a pull request or an issue. It asks first."""
    with _forge_of(context) as forge:
        try:
            url = await forge.comment(on, number, signed(mask(body)))
        except Unavailable as error:
            text = f"{error} The comment may have been posted: read before you try again."
            return Output(text, is_error=True, in_doubt=True)
    return Output(f"Posted: {url}")


async def _comments(forge: Forge, subject: Subject, number: int) -> list[str]:
    comments = await forge.comments(subject, number)
    voices = await sort_voices(forge, comments)
    own, heard = set(voices.own), set(voices.heard)
    shown = [wording.said(it, is_own=it in own) for it in comments if it in own or it in heard]
    count = f"Comments and reviews: {len(shown)}."
    if voices.left_out:
        count += f" Left out: {voices.left_out} by bots and by people who may not write here."
    return [count, *map(wording.quoted, shown)]


async def _checks(forge: Forge, pull: PullRequest) -> list[str]:
    checks = await forge.checks(pull)
    failed = [check for check in checks if check.state == "failed"]
    others = [f"{check.name}: {check.state}" for check in checks if check.state != "failed"]
    parts = [f"Checks: {len(checks)}, of which {len(failed)} failed."]
    for position, check in enumerate(failed):
        parts.append(wording.quoted(wording.result(check)))
        if position < _LOGS:
            parts += await _part("log", _log(forge, check))
    return [*parts, wording.quoted("\n".join(others))]


async def _log(forge: Forge, check: Check) -> list[str]:
    if not (log := await forge.log(check)):
        return ["The forge keeps no log of that check."]
    return ["Its log ends:", wording.quoted(mask(plain_text(log))[-_LOG_END:])]


async def _diff(forge: Forge, number: int) -> list[str]:
    return ["Diff:", wording.quoted(await forge.diff(number))]


def _card(arguments: Arguments) -> Display:
    target = f"{arguments['on'].replace('_', ' ')} #{arguments['number']}"
    return Display(
        question=f"Post this comment on {target}?",
        blocks=(Block(arguments["body"]),),
        summary=f"comment on {target}",
        detail=f"on {target}",
    )


@contextmanager
def _forge_of(context: ToolContext) -> Iterator[Forge]:
    """The conversation's forge. Its errors become the tool's."""
    try:
        yield checkout_of(context).paths.remote.forge()
    except ForgeError as error:
        raise ToolError(str(error)) from None


async def _part(name: str, reading: Awaitable[list[str]]) -> list[str]:
    """One part of an answer. The others are worth having even if this one cannot be read."""
    try:
        return await reading
    except ForgeError as error:
        return [f"The {name} could not be read. {error}"]


def _page(heading: str, parts: Sequence[str], number: int) -> str:
    """One page of the forge's text, marked as background."""
    text = mask("\n\n".join(filter(None, parts)))
    count = -(-len(text) // _PAGE)
    if number > count:
        raise ToolError(f"The last page is {count}.")
    start = (number - 1) * _PAGE
    # A later page begins within a line, which must not pass for the gateway's own.
    shown = ("> " if start else "") + text[start : start + _PAGE]
    lines = [heading, wording.BACKGROUND, shown, wording.END_OF_BACKGROUND]
    if number < count:
        lines.append(f"[This is page {number} of {count}. Pass page={number + 1} for the next.]")
    return "\n".join(lines)


_forge_tool = partial(as_tool, needs_files=False)
TOOLS = (
    _forge_tool(read_issue, category="read", read_only=True, display="number"),
    _forge_tool(read_pull_request, category="read", read_only=True, display="number"),
    _forge_tool(comment, category="other", while_planning=True, always_asks=True, display=_card),
)


def tools_for(remote: Remote) -> Sequence[Tool]:
    """The tools, or none if the repository has no forge to use."""
    if not remote.has_forge:
        return ()
    return TOOLS
