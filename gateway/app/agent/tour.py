"""A script that stands in for a model, so that the web chat works before any key is set.

Only the words are scripted: the plan, the cards, the file and the command are real. The next
step follows from the history alone, so the tour survives a restart as any model would.
"""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Collection, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from gateway.chat.markdown import code_block
from gateway.chat.outbox.store import Outbox
from gateway.controller.core.extension import Extension
from gateway.controller.core.lease import RunLease
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.events import Reason

if TYPE_CHECKING:
    from pydantic_ai.messages import ModelMessage
    from pydantic_ai.models import Model
    from pydantic_ai.models.function import AgentInfo, DeltaToolCalls

TOUR_MODEL = "tour/scripted/tour"

_LABEL = "*Scripted tour: no model is connected.*"
_FILE = "hello.md"
_COMMAND = f"cat {_FILE}"
_WORD_SECONDS = 0.015  # slow enough to show streaming
_REFUSALS = ("Denied", "Rejected", "Changes requested")

_WELCOME = (
    "Welcome! An agent here starts in **plan mode**: it can read and ask, but it changes nothing "
    "until someone approves its plan. Here is a small one. It will wait for you, even if you "
    "kill the gateway and start it again."
)
_CONNECT = """\
### Connect a model

Put a key such as `ANTHROPIC_API_KEY` or `OPENAI_API_KEY` in `.env`, and start the gateway again. \
Or run `gateway init` (in a clone, `make init`), which also sets up Slack, Discord or Telegram.

Say **tour** to go round again."""
_END = f"That is the whole loop: ask, plan, approve, work.\n\n{_CONNECT}"


@dataclass(frozen=True)
class _Event:
    """A person's message, or the result of `tool`."""

    text: str
    tool: str = ""
    failed: bool = False


@dataclass(frozen=True)
class _Step:
    text: str
    tool: str = ""
    args: dict[str, str] = field(default_factory=dict)


class TourGateway:
    """The model gateway whose one model is the script."""

    id = "tour"

    def list_models(self) -> list[str]:
        """The tour's own id."""
        return [TOUR_MODEL]

    def auth_status(self, model_id: str) -> bool:
        """The tour needs no key."""
        return True

    def resolve(self, model_id: str) -> "Model":
        """A model that streams the script's next step."""
        from pydantic_ai.models.function import FunctionModel

        return FunctionModel(stream_function=_stream, model_name="tour")


class TourGuide(Extension):
    """Does what the script cannot. `is_touring` is false once a real model is connected."""

    def __init__(self, outbox: Outbox, *, is_touring: bool) -> None:
        self._outbox, self._is_touring = outbox, is_touring

    async def begin(self, lease: RunLease) -> None:
        """A thread in which `/model` picked the tour goes over to the real model."""
        if not self._is_touring and TOUR_MODEL in lease.thread.models.values():
            async with lease.change() as change:
                chosen = change.thread.models.items()
                change.thread.models = {mode: id for mode, id in chosen if id != TOUR_MODEL}

    def on_run_end(self, change: UnitOfWork, reason: Reason) -> None:
        """After Reject no model is asked again, so the script cannot say how to go on."""
        if self._is_touring and reason == "complete" and change.run.cursor.last_step:
            text = "That was a no, so nothing was changed."
            self._outbox.reply(change, f"{_LABEL}\n\n{text}\n\n{_CONNECT}")


async def _stream(
    messages: "list[ModelMessage]", info: "AgentInfo"
) -> "AsyncIterator[str | DeltaToolCalls]":
    from pydantic_ai.models.function import DeltaToolCall

    tools = {tool.name for tool in info.function_tools}
    step = _next_step(_events(messages), tools)
    if step.tool and step.tool not in tools:
        step = _Step(f"The tour needs `{step.tool}`, which this mode does not offer.\n\n{_CONNECT}")
    yield f"{_LABEL}\n\n"
    for word in re.findall(r"\S+\s*", step.text):
        yield word
        await asyncio.sleep(_WORD_SECONDS)
    if step.tool:
        yield {0: DeltaToolCall(step.tool, json.dumps(step.args))}


def _events(messages: "Sequence[ModelMessage]") -> list[_Event]:
    events = []
    for part in (part for message in messages for part in message.parts):
        if part.part_kind == "user-prompt":
            pieces = [part.content] if isinstance(part.content, str) else part.content
            events.append(_Event(" ".join(piece for piece in pieces if isinstance(piece, str))))
        elif part.part_kind == "tool-return":
            events.append(_Event(str(part.content), part.tool_name, part.outcome != "success"))
    return events


def _next_step(events: Sequence[_Event], tools: Collection[str]) -> _Step:
    last = events[-1]
    asked = max((at for at, event in enumerate(events) if not event.tool), default=0)
    revisions = sum(
        event.text.startswith("Changes requested") for event in events[asked:] if event.tool
    )
    if not last.tool:
        toured = any(event.tool for event in events)
        if toured and not re.search(r"\btour\b", last.text, re.IGNORECASE):
            return _Step(f"A script cannot answer that, but a model can.\n\n{_CONNECT}")
        if "submit_plan" in tools:
            return _plan(_WELCOME, revisions)
        return _write("This thread is in **build mode**, so it needs no plan.", revisions)
    if last.tool == "submit_plan" and last.text.startswith("Changes requested"):
        return _plan("A model would act on your words. This script adds a line.", revisions)
    if last.text.startswith(_REFUSALS):
        nothing = "nothing was changed" if last.tool == "submit_plan" else "it did not run"
        return _Step(f"That was a no, so {nothing}.\n\n{_CONNECT}")
    if last.tool == "submit_plan" and last.text.startswith("Approved"):
        return _write("Approved, so I am in **build mode** until this work is done.", revisions)
    if last.tool == "execute_command":
        how = "did not work" if last.failed else "ran"
        return _Step(f"The command {how}:\n\n{code_block(last.text.strip())}\n\n{_END}")
    if last.failed or last.tool == "submit_plan":
        return _Step(f"That did not work:\n\n{code_block(last.text.strip())}\n\n{_CONNECT}")
    text = (
        "The file is written. A command gets a card of its own, unless the plan covers it because "
        "a sandbox contains it, or it is allowed already."
    )
    return _Step(text, "execute_command", {"command": _COMMAND})


def _plan(text: str, revisions: int) -> _Step:
    steps = [f"Write a greeting to `{_FILE}` in this thread's workspace."]
    if revisions:
        steps.append(f'Add the line "Revision {revisions}".')
    steps.append(f"Check it with `{_COMMAND}`.")
    plan = "\n".join(f"{number}. {step}" for number, step in enumerate(steps, 1))
    return _Step(text, "submit_plan", {"title": "Write a greeting (scripted tour)", "plan": plan})


def _write(text: str, revisions: int) -> _Step:
    content = "Hello from threadgate!\n" + (f"Revision {revisions}\n" if revisions else "")
    return _Step(text, "write_file", {"path": _FILE, "content": content})
