"""One run as a timeline, from its messages and from what became of its cards."""

import json
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from gateway.controller.records import ThreadRecord
from gateway.controller.store import message_table, thread_table
from gateway.models.messages import Message, ToolCall, ToolResult
from gateway.operations import conversations
from gateway.storage import Database
from gateway.team import audit
from gateway.team.activity import store
from gateway.team.activity.store import RunRow
from gateway.tools.tool import Block, Display, Tool, ToolError

_PLAN = "submit_plan"


@dataclass(frozen=True)
class Decision:
    """A vote on a card, or what settled it."""

    at: float
    who: str | None  # None if the gateway settled it
    outcome: str | None
    reason: str | None


@dataclass
class Step:
    """A person's message, a reply, a plan, a tool call or the failure."""

    kind: Literal["message", "reply", "plan", "call", "error"]
    at: float
    title: str = ""
    detail: str = ""
    text: str = ""  # Markdown in a reply and in a plan, and plain text elsewhere
    blocks: list[dict[str, str]] = field(default_factory=list)  # each has a `Block`'s fields
    decisions: list[Decision] = field(default_factory=list)
    status: str = ""  # of a call: ok, error, denied or open
    output: str = ""


async def timeline(database: Database, run: RunRow, tools: Mapping[str, Tool]) -> list[Step]:
    """Empty if the run has been forgotten. `tools` say how their calls are shown."""
    if run.title is None or not (thread := await thread_table.find(database, run.thread_id)):
        return []
    messages = [message async for message in _messages(database, thread, run)]
    results = {one.tool_call_id: one for message in messages for one in message.tool_results}
    if thread.run and thread.run.id == run.id:  # a step's results are stored once all are there
        results |= {call.request.id: call.result for call, _ in thread.run.calls() if call.result}
    entries = await audit.cards_of_run(database, run.id)
    names = await store.decider_names(database, {one.person for one in entries if one.person})
    steps = []
    for message in messages:
        at = message.created_at.timestamp()
        if message.role == "user":
            files = ", ".join(message.uploads)
            steps.append(Step("message", at, message.author or "The gateway", files, message.text))
        elif message.text.strip():
            steps.append(Step("reply", at, "Agent", text=message.text))
        for call in message.tool_calls:
            own = [entry for entry in entries if entry.call_id == call.id]
            step = _step(call, at, results.get(call.id), tools.get(call.name), own)
            step.decisions = _decisions(own, names)
            steps.append(step)
    if run.error:
        steps.append(Step("error", run.ended_at or run.started_at, "Failed", text=run.error))
    return steps


async def _messages(
    database: Database, thread: ThreadRecord, run: RunRow
) -> AsyncIterator[Message]:
    first = await message_table.read(database, thread.id, run.first_seq, run.first_seq + 1)
    start = run.first_seq if first and first[0].id == run.id else 0
    has_begun = False
    async for message in conversations.messages(database, thread, start):
        if has_begun and message.starts_turn:
            return
        if has_begun := has_begun or message.id == run.id:
            yield message


def _step(
    call: ToolCall,
    at: float,
    result: ToolResult | None,
    tool: Tool | None,
    entries: list[audit.CardEntry],
) -> Step:
    if call.name == _PLAN and entries:
        commands = [asdict(Block(one, "", "sh")) for one in call.args.get("commands") or ()]
        return Step("plan", at, "Plan", call.args["title"], call.args["plan"], commands)
    display = _display(call, tool)
    blocks = [*map(asdict, _arguments(call) if display.blocks is None else display.blocks)]
    for entry in entries:  # a card that was worked out beforehand, with checks and a patch
        blocks = entry.details.get("shown", {}).get("blocks") or blocks
    step = Step("call", at, call.name, display.detail or display.summary, blocks=blocks)
    step.status = "open"
    if result:
        step.status = "denied" if result.denied else "error" if result.is_error else "ok"
        step.output = result.result
    return step


def _display(call: ToolCall, tool: Tool | None) -> Display:
    with suppress(ToolError):  # the arguments were wrong, as the result says
        if tool:
            return tool.describe(tool.check(call.args))[0]
    return Display()


def _arguments(call: ToolCall) -> list[Block]:
    def text(value: Any) -> str:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    return [Block(text(value), name) for name, value in call.args.items()]


def _decisions(entries: list[audit.CardEntry], names: Mapping[str, str]) -> list[Decision]:
    """Whoever settled the card is listed once, and not for their vote as well."""
    deciders = {entry.person for entry in entries if entry.kind == "decision"}
    return [
        Decision(
            one.at,
            one.person and names.get(one.person, one.person),
            one.outcome,
            one.details.get("reason"),
        )
        for one in entries
        if one.kind == "decision" or (one.kind == "vote" and one.person not in deciders)
    ]
