"""A script that stands in for a model, so that the web chat works before any key is set.

Only the words and the choice of tools are scripted: the trial, the cards, the edit, the checks and
the push are real. The next step follows from the history alone, so the tour survives a restart.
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

_FILE = "bills.py"
_BUG = "    return [cents // people] * people\n"
_FIX = """\
    share, rest = divmod(cents, people)
    return [share + 1] * rest + [share] * (people - rest)
"""
_TESTS = """\
import unittest

from bills import split


class Split(unittest.TestCase):
    def test_no_cent_is_lost(self):
        self.assertEqual(sum(split(1000, 3)), 1000)
"""
# The sample project, and the command that tests it.
FILES = {
    _FILE: f'def split(cents, people):\n    """What each person pays."""\n{_BUG}',
    "test_bills.py": _TESTS,
    ".gitignore": "__pycache__/\n",
}
CHECK = "python3 -m unittest"

_TITLE = "Lose no cent when splitting a bill"
_LABEL = "*Scripted tour: no model is connected.*"
_WORD_SECONDS = 0.015  # slow enough to show streaming
_REFUSALS = ("Denied", "Rejected", "Changes requested")

_WELCOME = (
    "Welcome! This thread has its own copy of a small sample project, which has a bug. I start in "
    "**plan mode**, where I can change nothing."
)
_TRIAL = "I can still run the tests, because a **trial** works offline and keeps no change."
_NO_TRIAL = "A trial would run its tests now, but that takes a sandbox, and none is in use here."
_WAITS = "Here is my plan. It waits for you, even if you kill the gateway and start it again."
_PUBLISH = (
    "Nothing has left this thread yet. To **publish**, the gateway runs the project's checks "
    "itself, on a fresh copy of the commit, and shows you the results and the patch."
)
_PUSHED = (
    "That very commit is now on a branch of the sample repository, in the gateway's data folder. "
    "On GitHub, GitLab or Gitea it would also have a pull request. Now try `/diff`, `/undo` and "
    "**Activity**."
)
_NO_GIT = (
    "With git 2.38 or later installed, a second card would now show the checks and the patch, and "
    "approving it would publish them. **Activity** shows the edit as a diff."
)
_CONNECT = """\
### Connect a model

Put a key such as `ANTHROPIC_API_KEY` or `OPENAI_API_KEY` in `.env`, and start the gateway again. \
Or run `gateway init` (in a clone, `make init`), which also sets up Slack, Discord or Telegram.

A new thread starts the tour again."""
_END = f"That is the end of the tour.\n\n{_CONNECT}"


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
    args: dict[str, str | bool] = field(default_factory=dict)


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
    """Ends the tour: after a rejected plan, and once a real model makes `is_touring` false."""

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
        is_refused = change.run.cursor.last_step and not change.run.input.call  # not `/undo`
        if self._is_touring and reason == "complete" and is_refused:
            text = "That was a no, so nothing was changed."
            self._outbox.reply(change, f"{_LABEL}\n\n{text}\n\n{_CONNECT}")


async def _stream(
    messages: "list[ModelMessage]", info: "AgentInfo"
) -> "AsyncIterator[str | DeltaToolCalls]":
    from pydantic_ai.models.function import DeltaToolCall

    tools, events = {tool.name for tool in info.function_tools}, _events(messages)
    step = _next_step(events, tools)
    if step.tool and step.tool not in tools:
        step = _Step(f"The tour needs `{step.tool}`, which this mode does not offer.\n\n{_CONNECT}")
    if not (step.tool and events[-1].tool in ("edit_file", "execute_command")):
        yield f"{_LABEL}\n\n"  # the other remarks join a post that has the label already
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
    if not last.tool:
        if any(event.tool for event in events):
            return _Step(f"A script cannot answer that, but a model can.\n\n{_CONNECT}")
        return _begin(tools)
    revisions = sum(event.text.startswith("Changes requested") for event in events if event.tool)
    if last.text.startswith("Changes requested"):
        return _plan("A model would act on your words. This script adds a step.", revisions)
    if last.text.startswith(_REFUSALS):
        nothing = "nothing was changed" if last.tool == "submit_plan" else "it did not run"
        return _Step(f"That was a no, so {nothing}.\n\n{_CONNECT}")
    output = code_block(last.text.strip())
    match last.tool:
        case "try_command":
            return _plan(f"The trial gave:\n\n{output}\n\n{_WAITS}", revisions)
        case "submit_plan" if last.text.startswith("Approved"):
            return _edit("Approved, so I am in **build mode** until this work is done.", revisions)
        case "edit_file" if not last.failed:
            text = "Now I run the tests. An approved plan covers commands in the sandbox."
            return _Step(text, "execute_command", {"command": CHECK})
        case "execute_command":
            text = f"The command {'did not work' if last.failed else 'passed'}:\n\n{output}"
            if "publish" not in tools:
                return _Step(f"{text}\n\n{_NO_GIT}\n\n{_END}")
            return _publish(f"{text}\n\n{_PUBLISH}", draft=False)
        case "publish" if not last.failed:
            return _Step(f"{_PUSHED}\n\n{_END}")
        case "publish" if "draft=true" in last.text:
            return _publish(
                "The checks did not pass, so only a draft can be published.", draft=True
            )
    return _Step(f"That did not work:\n\n{output}\n\n{_CONNECT}")


def _begin(tools: Collection[str]) -> _Step:
    if "edit_file" in tools:
        return _edit(
            "This thread is in **build mode**, so I mend the sample's bug with no plan.", 0
        )
    if "try_command" in tools:
        return _Step(f"{_WELCOME} {_TRIAL}", "try_command", {"command": CHECK})
    return _plan(f"{_WELCOME} {_NO_TRIAL}\n\n{_WAITS}", 0)


def _plan(text: str, revisions: int) -> _Step:
    steps = [f"In `{_FILE}`, give the cents that are left over to the first people, one each."]
    if revisions:
        steps.append(f'Add the comment "Revision {revisions}".')
    steps.append(f"Run `{CHECK}`.")
    plan = "\n".join(f"{number}. {step}" for number, step in enumerate(steps, 1))
    return _Step(text, "submit_plan", {"title": _TITLE, "plan": plan})


def _edit(text: str, revisions: int) -> _Step:
    comment = f"    # Revision {revisions}\n" if revisions else ""
    return _Step(text, "edit_file", {"path": _FILE, "old": _BUG, "new": comment + _FIX})


def _publish(text: str, *, draft: bool) -> _Step:
    body = "Three people paid 999 cents of 1,000. The first now pays the odd cent."
    return _Step(text, "publish", {"title": _TITLE, "body": body, "draft": draft})
