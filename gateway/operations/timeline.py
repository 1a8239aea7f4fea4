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
    steps: list["Step"] = field(default_factory=list)  # a subagent's calls


async def timeline(database: Database, run: RunRow, tools: Mapping[str, Tool]) -> list[Step]:
    """Empty if the run has been forgotten. `tools` say how their calls are shown."""
    if run.title is None or not (thread := await thread_table.find(database, run.thread_id)):
        return []
    entries = await audit.cards_of_run(database, run.id)
    reader = _Reader(
        database,
        tools,
        entries,
        await store.decider_names(database, {one.person for one in entries if one.person}),
        await thread_table.children(database, thread.id),
        # A step's results are stored once all are there.
        [call.result for call, _ in thread.run.calls() if call.result] if thread.run else [],
    )
    steps = await reader.steps([message async for message in _messages(database, thread, run)])
    if run.error:
        steps.append(Step("error", run.ended_at or run.started_at, "Failed", text=run.error))
    return steps


@dataclass(frozen=True)
class _Reader:
    """Turns messages into steps, those of a run and those of its subagents alike."""

    database: Database
    tools: Mapping[str, Tool]
    entries: list[audit.CardEntry]
    names: Mapping[str, str]
    children: list[ThreadRecord]
    unstored: list[ToolResult]

    async def steps(self, messages: list[Message]) -> list[Step]:
        stored = (one for message in messages for one in message.tool_results)
        results = {one.tool_call_id: one for one in (*stored, *self.unstored)}
        steps = []
        for message in messages:
            at = message.created_at.timestamp()
            if message.role == "user":
                author, files = message.author or "The gateway", ", ".join(message.uploads)
                steps.append(Step("message", at, author, files, message.text))
            elif message.text.strip():
                steps.append(Step("reply", at, "Agent", text=message.text))
            for call in message.tool_calls:
                own = [entry for entry in self.entries if entry.call_id == call.id]
                step = _step(call, at, results.get(call.id), self.tools.get(call.name), own)
                step.decisions = _decisions(own, self.names)
                step.steps = await self._calls_under(call)
                steps.append(step)
        return steps

    async def _calls_under(self, call: ToolCall) -> list[Step]:
        """A subagent's calls. A forked one's thread begins with a copy, and its task follows."""
        messages: list[Message] = []
        for child in (one for one in self.children if one.id.endswith(call.id)):
            for message in await message_table.read(self.database, child.id):
                if message.role == "user" and message.text == call.args["task"]:
                    messages.clear()
                messages.append(message)
        return [step for step in await self.steps(messages) if step.kind == "call"]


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
