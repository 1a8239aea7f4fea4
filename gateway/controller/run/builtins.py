"""The controller's own tools. They only edit records, so each is one change and cannot half run."""

from collections.abc import Callable, Collection, Mapping
from copy import copy
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.events import SubagentStart, TaskUpdated
from gateway.controller.modes import Subagent
from gateway.controller.records import AgentCursor, Call, Task, TaskStatus, ThreadRecord, checklist
from gateway.controller.run.prompt import Prompt
from gateway.controller.store import message_table
from gateway.controller.transitions import results, suspensions
from gateway.models.messages import Message
from gateway.tools.tool import Arguments, Display, Output, Tool, ToolError, as_tool

ASKING = ("ask_user", "submit_plan")
NAMES = (*ASKING, "task_write", "task_update", "task_complete", "task_check", "subagent")
MOST_OPTIONS = 20
_DISPLAYS: dict[str, Callable[[Arguments], Display]] = {
    "ask_user": lambda args: Display(summary=args["question"], quiet=True),
    "submit_plan": lambda args: Display(summary=args["title"], quiet=True),
    "subagent": lambda args: Display(label=f"subagent {args['agent_type']}", detail=args["task"]),
}


@dataclass
class NewTask:
    content: str
    status: TaskStatus = "pending"
    id: str | None = None


class Builtins:
    """Each public method is a tool; its docstring is what the model reads."""

    def __init__(self, change: UnitOfWork, call: Call, prompt: Prompt) -> None:
        self._change, self._call, self._prompt = change, call, prompt

    def ask_user(self, question: str, options: list[str] | None = None) -> None:
        """Ask the user one question and wait for the answer. Options become buttons."""
        if not question.strip() or len(options or ()) > MOST_OPTIONS:
            raise ToolError(f"Give a question, with at most {MOST_OPTIONS} options.")
        suspensions.suspend(self._change, self._call, "question")

    def submit_plan(self, title: str, plan: str, commands: list[str] | None = None) -> None:
        """Submit a whole plan, in Markdown, for approval. That also allows the exact `commands`."""
        if not plan.strip():
            raise ToolError("The plan is empty. Pass its whole text as `plan`.")
        self._call.covers = self._prompt.plan_covers
        suspensions.suspend(self._change, self._call, "plan")

    def task_write(self, tasks: list[NewTask]) -> None:
        """Replace the to-do list. At most one task is in_progress."""
        thread, given = self._change.thread, {task.id for task in tasks}
        # A task that stays keeps its id, and a new one gets an id that no task has ever had.
        staying = {old.content: old.id for old in thread.tasks if old.id not in given}
        ids = (*given, *(old.id for old in thread.tasks))
        numbers = (int(id) for id in ids if id and id.isdecimal() and len(id) < 10)
        unused = count(max([thread.last_task_id, *numbers]) + 1)
        self._store(
            [
                Task(
                    task.id or staying.pop(task.content, None) or str(next(unused)),
                    task.content,
                    task.status,
                )
                for task in tasks
            ]
        )
        thread.last_task_id = next(unused) - 1

    def task_update(
        self, id: str, content: str | None = None, status: TaskStatus | None = None
    ) -> None:
        """Change one task."""
        tasks = self._change.thread.tasks
        if all(task.id != id for task in tasks):
            raise ToolError(f"No task has the id {id!r}.\n{checklist(tasks)}")
        self._store(
            [
                Task(id, content or task.content, status or task.status) if task.id == id else task
                for task in tasks
            ]
        )

    def task_complete(self, id: str) -> None:
        """Mark one task as done."""
        self.task_update(id, status="completed")

    def task_check(self) -> None:
        """Show the to-do list."""
        results.finish(self._change, self._call, Output(checklist(self._change.thread.tasks)))

    def subagent(
        self, agent_type: str, task: str, model_id: str | None = None, forked: bool | None = None
    ) -> None:
        """Hand a task to a subagent and get its report. Unless forked, it sees only the task."""
        change, call, definition = self._change, self._call, self._change.definition
        if agent_type not in definition.subagents:
            raise ToolError(f"agent_type must be one of: {', '.join(definition.subagents)}.")
        parent = change.thread
        thread = ThreadRecord(
            id=f"{definition.new_id()}-{call.request.id}",  # unique, whatever the generator gives
            resource_id=parent.resource_id,
            parent_id=parent.id,
            forked=definition.subagents[agent_type].forked if forked is None else forked,
        )
        change.put(thread)
        call.status = "delegated"
        call.child = AgentCursor(
            thread_id=thread.id, message_id=definition.new_id(), forked=thread.forked
        )
        if thread.forked:
            call.child.length = message_table.copy(change.tx, parent, thread.id)
        change.append(call.child, Message(definition.new_id(), "user", task))
        change.emit(SubagentStart(parent.id, call.request.id, agent_type, task))

    def _store(self, tasks: list[Task]) -> None:
        if sum(task.status == "in_progress" for task in tasks) > 1:
            raise ToolError("At most one task may be in_progress. Nothing was changed.")
        if len({task.id for task in tasks}) < len(tasks):
            raise ToolError("Task ids must differ. Nothing was changed.")
        thread = self._change.thread
        thread.tasks = tuple(tasks)
        self._change.emit(TaskUpdated(thread.id, thread.tasks))
        self.task_check()


def builtin_tools(subagents: Mapping[str, Subagent], disabled: Collection[str]) -> dict[str, Tool]:
    """The controller's own tools, by name."""
    if unknown := set(disabled) - set(NAMES):
        raise ValueError(f"{unknown.pop()!r} is no built-in tool; they are {', '.join(NAMES)}")
    unbound = Builtins.__new__(Builtins)  # only the signatures are read
    names = (name for name in NAMES if name not in disabled and (name != "subagent" or subagents))
    tools = {
        name: as_tool(
            getattr(unbound, name),
            unasked=True,
            while_planning=name in (*ASKING, "subagent"),
            display=_DISPLAYS.get(name, lambda _: Display(quiet=True)),
        )
        for name in names
    }
    if "subagent" in tools:
        tool = tools["subagent"] = copy(tools["subagent"])
        kinds = (f"- {one.id}: {one.description}" for one in subagents.values())
        description = "\n".join([tool.spec.description, "agent_type is one of:", *kinds])
        tool.spec = replace(tool.spec, description=description)
    return tools


def apply(change: UnitOfWork, call: Call, prompt: Prompt, arguments: dict[str, Any]) -> None:
    """Carry out a call of a built-in tool."""
    try:
        getattr(Builtins(change, call, prompt), call.request.name)(**arguments)
    except ToolError as error:
        results.fail(change, call, str(error))
