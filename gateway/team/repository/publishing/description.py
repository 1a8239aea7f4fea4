"""The body of a pull request: the gateway's record, the agent's text, and what people added.

Each of our two sections lies between HTML comments that the agent's text cannot contain. The
record comes first, so nothing that the agent leaves open can hide it. No I/O.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from gateway.chat.markdown import close_open, code_block, code_span, visible
from gateway.masking import mask
from gateway.team.repository.checkout import CheckResult, caveats
from gateway.team.repository.checkpoints import Checkpoint

LONGEST_TEXT = 30_000  # GitHub takes 65,536 characters in all
_LONGEST_PLANS = 20_000
_HEADING = "Record by threadgate"
_DRAFT = "Published as a draft."
# What could end the section or the quotation that holds the agent's text.
_ESCAPES = re.compile(r"<(?=!--|/\s*blockquote)", re.IGNORECASE)


@dataclass(frozen=True)
class Proof:
    """What the gateway itself knows about a published commit."""

    commit: str
    plans: Sequence[Checkpoint]  # oldest first
    askers: Sequence[str]
    approvers: Sequence[str]
    checks: Sequence[CheckResult]
    draft: bool


def body(proof: Proof, text: str, current: str = "", written: Collection[str] = ()) -> str:
    """The `current` body with our sections made anew.

    `written` holds every line that we have put there, so any other line is a person's, and stays.
    """
    earlier = _section("text").search(current)
    added = [line for line in earlier[1].split("\n") if line not in written] if earlier else []
    theirs = "".join(f"\n{line}" for line in added if written and line.strip())
    current = _put("text", _quoted(text), current, after=theirs and f"\n{theirs}")
    return _put("record", _record(proof), current)


def says_draft(current: str) -> bool:
    """Whether the gateway, and not a person, made this pull request a draft."""
    record = _section("record").search(current)
    return bool(record and record[1].startswith(f"### {_HEADING}\n\n{_DRAFT}"))


def _record(proof: Proof) -> str:
    lines = [f"### {_HEADING}", "", *([_DRAFT, ""] if proof.draft else [])]
    lines.append(f"- Commit: {proof.commit}")
    for role, people in (("Requested", proof.askers), ("Approved", proof.approvers)):
        lines.append(f"- {role} by: {', '.join(map(_span, people)) or 'nobody'}")
    if proof.checks:
        lines += ["", "Checks, run by the gateway on a fresh copy of that commit:", ""]
        lines += [f"- {one.sign} {_span(one.command)}: {one.outcome}" for one in proof.checks]
        lines += [f"\n{caveat}" for caveat in caveats(proof.checks)]
    else:
        lines += ["", "No checks are set for this repository, so none were run."]
    for plan in proof.plans:
        room = _LONGEST_PLANS // len(proof.plans)
        text = plan.text if len(plan.text) <= room else f"{plan.text[:room]}\n[cut here]"
        lines += ["", f"Approved plan: {_span(plan.title)}"]
        lines += ["", code_block(_inert(text))] if text else []
    if not proof.plans:
        lines += ["", "This work had no plan."]
    return "\n".join(lines)


def _quoted(text: str) -> str:
    if not (text := _inert(re.sub(r"\r\n?", "\n", text)).strip()):
        return ""
    followed = f"{text}\n\nmore"  # an open code block would take in all that follows
    text += close_open(followed)[len(followed) :]
    return f"### In the agent's words\n\n<blockquote>\n\n{text}\n\n</blockquote>"


def _inert(text: str) -> str:
    """Text that cannot pass for the record, or end the section that it stands in."""
    text = re.sub(_HEADING.replace(" ", r"\s+"), "[removed]", mask(text), flags=re.IGNORECASE)
    return _ESCAPES.sub("&lt;", text)


def _span(text: str) -> str:
    return code_span(_inert(" ".join(visible(text).split())))


def _section(name: str) -> re.Pattern[str]:
    return re.compile(
        rf"<!-- threadgate:{name} -->\n(.*?)\n?<!-- /threadgate:{name} -->", re.DOTALL
    )


def _put(name: str, content: str, current: str, after: str = "") -> str:
    section = f"<!-- threadgate:{name} -->\n{content}\n\n<!-- /threadgate:{name} -->{after}"
    replaced, count = _section(name).subn(lambda _: section, current, count=1)
    return replaced if count else f"{section}\n\n{current}".strip()
