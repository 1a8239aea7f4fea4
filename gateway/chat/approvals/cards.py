"""What a waiting call looks like in chat. No I/O."""

import difflib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import Field

from gateway.chat import address
from gateway.chat.markdown import close_open, code_block, code_span, escape, visible
from gateway.chat.outbox.store import Notice
from gateway.chat.port import Button, Conversation, Person
from gateway.controller.events import ToolSettled
from gateway.controller.records import Call, Note, Record
from gateway.masking import mask
from gateway.tools.grants import Grant
from gateway.tools.tool import Block
from gateway.tools.workspace.command_tools import UNSANDBOXED

PREFIX = "card"
CODE_LENGTH = 5
_LONGEST_LABEL = 36  # characters, which fits a button even if each takes two UTF-16 units
_APPROVE = ("Approve", "approve", "primary")


class Voter(Record):
    """What it takes to look up again someone who has approved."""

    person: Person
    where: Conversation


class Card(Record):
    """Kept with its call, for as long as that is open."""

    id: str
    sections: tuple[str, ...]
    compact: bool = False  # as in `Notice`
    cautions: tuple[str, ...] = ()  # stay beside the buttons when the sections go in a file
    places: list[Conversation]  # its own conversation, then the one that gets a copy
    asker: Person | None = None
    asker_id: str = ""
    # A few approvers to mention, by channel. With None the asker is mentioned.
    deciders: dict[str, list[Person]] | None = None
    quorum: int = 1
    offers_grant: bool = False
    votes: dict[str, str] = Field(default_factory=dict)  # a name for each person who approved
    voters: dict[str, Voter] = Field(default_factory=dict)

    @property
    def code(self) -> str:
        """What people type to name the card."""
        return self.id[:CODE_LENGTH]

    @property
    def key(self) -> str:
        """The key of its notice, which also starts its buttons' data."""
        return key_of(self.id)

    def calls_on(self, to: Conversation) -> Person | None:
        """Who is mentioned where the card is shown: someone who can decide, and has not voted."""
        if to.direct:
            return None
        if self.deciders is None:
            return self.asker if to == self.places[0] else None
        people = self.deciders.get(to.channel, ())
        unheard = (p for p in people if address.on_channel(to.channel, p.id) not in self.votes)
        return next(unheard, None)


CARD = Note("card", Card)


def key_of(card_id: str) -> str:
    """The key of a card's notice and of its receipt."""
    return f"{PREFIX}:{card_id}"


def summary(call: Call) -> str:
    """One line that names the call."""
    return clipped(call.display.summary or f"{call.request.name} {call.display.detail}", 100)


def clipped(text: str, limit: int) -> str:
    """The text as one masked line of at most `limit` characters."""
    text = mask(text)  # a secret that is cut or escaped would no longer be recognised
    line = " ".join(visible(text[: 4 * limit]).split())
    return line if len(line) <= limit and len(text) <= 4 * limit else f"{line[: limit - 1]}…"


def question(args: Mapping[str, Any]) -> tuple[str, ...]:
    """The sections of a question's card."""
    options = args.get("options") or ()
    # A button may be missing or too small, and then the choices still have to be readable.
    listed = "".join(f"\n{n}. {escape(visible(mask(one)))}" for n, one in enumerate(options, 1))
    cut = any(len(option) > _LONGEST_LABEL for option in options)
    return (f"{_written('❓ ' + args['question'])}\n{listed if cut else ''}".strip(),)


def plan(args: Mapping[str, Any], previous: str | None) -> tuple[str, ...]:
    """The sections of a plan's card. `previous` is the `plan_text` of the plan that it revises."""
    sections = [f"📋 **Plan: {escape(clipped(args['title'], 200))}**\n\n{_written(args['plan'])}"]
    after = []
    if previous and (changes := _changes(previous, plan_text(args))):
        after.append(f"**Changed since the last plan**\n{code_block(visible(changes), 'diff')}")
    if commands := args.get("commands"):
        after.append("**Approving also allows exactly these commands**")
        after += [code_block(visible(command), "sh") for command in commands]
    return (*sections, "\n".join(after)) if after else tuple(sections)


def plan_text(args: Mapping[str, Any]) -> str:
    """What a revision of the plan is compared with."""
    return "\n".join([args["plan"], *(f"$ {command}" for command in args.get("commands") or ())])


def approval(call: Call) -> tuple[str, ...]:
    """The sections of a tool call's card: what the tool chose to show, or else every argument."""
    display = call.display
    heading = f"**Allow** {code_span(call.request.name)}**?**"
    if display.question:
        heading = f"**{escape(clipped(display.question, 300))}**"
    if display.blocks is None:
        parts = [_argument(name, value) for name, value in call.request.args.items()]
    else:
        parts = [*map(_block, display.blocks)]
    first, *rest = parts or [""]
    return (f"🔧 {heading}\n{first}".strip(), *rest)


def cautions(
    call: Call, *, unsandboxed: bool, subagent: str | None, in_doubt: bool, offers_grant: bool
) -> tuple[str, ...]:
    """The lines that stay beside a card's buttons: its warnings, and what else approving allows."""
    warnings = (
        *call.display.cautions,
        unsandboxed and UNSANDBOXED,
        in_doubt and "The same call was interrupted before, and may have run already.",
    )
    grant = call.grant if offers_grant else None
    lines = (
        call.covers and f"Approving allows {_listed(call.covers)} until this work ends.",
        *(f"⚠️ {escape(clipped(text, 2000))}" for text in warnings if text),
        subagent and f"The subagent {code_span(subagent)} asks for this.",
        grant and f"Always allow covers {describe(grant)} in this thread.",
    )
    return tuple(line for line in lines if line)


def describe(grant: Grant, *, exact: str = "exactly this command") -> str:
    """What a grant covers, as Markdown."""
    match grant.kind:
        case "command":
            return exact
        case "pattern" | "host":
            return code_span(grant.value)
        case "tool":
            return f"every {code_span(grant.value)} call"
        case "category":
            return f"every {grant.value} tool"


def waiting(card: Card, call: Call, to: Conversation) -> Notice:
    """The card with its buttons, as one of its conversations shows it."""
    notes = [f"Card {code_span(card.code)}"]
    if to != card.places[0]:
        asker = (
            escape(clipped(card.asker.name or card.asker.id, 80)) if card.asker else "the gateway"
        )
        notes.append(f"asked by {asker} in {code_span(card.places[0].place)}")
    if card.quorum > 1:
        so_far = f": {_names(card)}" if card.votes else ""
        notes.append(f"{len(card.votes)} of {card.quorum} approvals{so_far}")
    footer = "\n\n".join([*card.cautions, " · ".join(notes)])
    typed = f"Send `/approve {card.code}` or `/deny {card.code}`."
    if call.waits_for == "question":
        options = call.request.args.get("options") or ()
        choices = [
            (clipped(one, _LONGEST_LABEL) or "…", str(n), "") for n, one in enumerate(options)
        ]
        footer = "*Press a button, or reply.*" if options else "*Reply to answer.*"
        typed = f"Reply with one of: {escape(visible(mask(', '.join(options))))}"
    elif call.waits_for == "plan":
        choices = [_APPROVE, ("Request changes", "changes", ""), ("Reject", "deny", "danger")]
    else:
        always = [("Always allow", "always", "")] if card.offers_grant else []
        choices = [_APPROVE, *always, ("Deny", "deny", "danger")]
    return Notice(
        to=to,
        sections=card.sections,
        compact=card.compact,
        footer=footer,
        buttons=tuple(Button(label, f"{card.key}:{data}", style) for label, data, style in choices),
        without_buttons=typed,
        notify=card.calls_on(to),
        final=False,
    )


def settled(card: Card, event: ToolSettled, decider: str | None, to: Conversation) -> Notice:
    """The card without buttons, saying how it ended."""
    by = f" by {escape(clipped(decider, 80))}" if decider else ""
    if event.outcome == "approved" and len(card.votes) > 1:
        by = f" by {_names(card)}"
    verdict = {
        "approved": "✅ Approved",
        "declined": "🚫 Denied",
        "rejected": "✏️ Changes requested" if event.reason else "🚫 Rejected",
        "answered": "💬 Answered",
        "cancelled": "⏹️ Cancelled",
    }[event.outcome]
    reason = f": {escape(clipped(event.reason, 4000))}" if event.reason else ""
    return Notice(
        to=to, sections=card.sections, compact=card.compact, footer=f"**{verdict}**{by}{reason}"
    )


def _block(block: Block) -> str:
    label = f"\n**{escape(clipped(block.label, 1000))}**\n" if block.label else ""
    return label + code_block(visible(block.text), block.language)


def _argument(name: str, value: object) -> str:
    """The model wrote the name too, so it is shown as code, where it cannot become a link."""
    label = f"\n{code_span(clipped(name, 1000))}\n" if name else ""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return label + code_block(visible(text))


def _listed(phrases: Sequence[str]) -> str:
    *first, last = map(escape, phrases)
    return f"{', '.join(first)} and {last}" if first else last


def closed(markdown: str) -> str:
    """The text with its last code block closed, so that no later line becomes part of it."""
    if "```" not in markdown and "~~~" not in markdown:
        return markdown
    followed = f"{markdown}\n\nmore"
    return markdown + close_open(followed)[len(followed) :]


def _written(markdown: str) -> str:
    return closed(visible(markdown))


def _names(card: Card) -> str:
    return escape(", ".join(clipped(name, 80) for name in card.votes.values()))


def _changes(before: str, after: str) -> str:
    old, new = before.splitlines(), after.splitlines()
    if len(old) + len(new) > 2000:  # comparing takes quadratic time at worst
        return "(too long to compare)"
    lines = list(difflib.unified_diff(old, new, n=0, lineterm=""))[2:]
    return "\n".join(line for line in lines if not line.startswith("@@"))
