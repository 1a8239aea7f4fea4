"""Whether a call runs, asks or is refused. Nothing here changes anything."""

import hashlib
import json
from typing import TYPE_CHECKING

from gateway.controller.records import Call, Grant, Policy, Rules, ThreadRecord
from gateway.models.messages import ToolCall
from gateway.tools import grants

if TYPE_CHECKING:
    from gateway.controller.change import Change
    from gateway.controller.engine import Engine

COMMAND_TOOL = "execute_command"
_HARMLESS = ("read", "edit")


def by_rule(engine: "Engine", rules: Rules, name: str, category: str | None) -> Policy:
    """The tool's rule, else its category's, else the default. A session's rule comes first."""
    return (
        rules.tools.get(name)
        or engine.rules.tools.get(name)
        or rules.categories.get(category or "")
        or engine.rules.categories.get(category or "")
        or ("allow" if category in _HARMLESS or name in engine.builtins else "ask")
    )


def is_granted(thread: ThreadRecord | None, name: str, category: str | None) -> bool:
    """Whether every call of the tool is covered."""
    wanted = (Grant("tool", name), Grant("category", category or ""))
    return thread is not None and any(grant in thread.grants for grant in wanted)


def decide(change: "Change", call: Call) -> Policy:
    name, run = call.request.name, change.run
    policy = by_rule(change.engine, change.session.rules, name, call.category)
    if policy == "deny":
        return "deny"
    if _always_asks(change, call):
        return "ask"
    if policy == "allow" or _command(call) in run.commands:
        return "allow"
    if run.input.trusted and is_granted(change.thread, name, call.category):
        return "allow"
    return "allow" if run.input.trusted and _command_is_granted(change, call) else "ask"


def grant_for(change: "Change", call: Call) -> Grant | None:
    """What Always allow gives. It is fixed when the call is made, so the card can say it."""
    if call.request.name in change.engine.always_ask:
        return None
    if (command := _command(call)) is None:
        return Grant("tool", call.request.name)
    pattern = grants.pattern_for(command, sandboxed=change.live.workspace.is_sandboxed)
    return Grant("pattern", pattern) if pattern else Grant("command", command)


def digest(request: ToolCall) -> str:
    text = json.dumps([request.name, request.args], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def is_in_doubt(thread: ThreadRecord, call: Call) -> bool:
    """Whether it repeats a call that may or may not have taken effect."""
    return bool(thread.doubts) and call.category != "read" and digest(call.request) in thread.doubts


def _always_asks(change: "Change", call: Call) -> bool:
    return call.request.name in change.engine.always_ask or is_in_doubt(change.thread, call)


def _command(call: Call) -> str | None:
    command = call.request.args.get("command") if call.request.name == COMMAND_TOOL else None
    return command if isinstance(command, str) else None


def _command_is_granted(change: "Change", call: Call) -> bool:
    if (command := _command(call)) is None:
        return False
    granted = change.thread.grants
    patterns = (grant.value for grant in granted if grant.kind == "pattern")
    return Grant("command", command) in granted or any(
        grants.matches(pattern, command) and change.live.workspace.is_sandboxed
        for pattern in patterns
    )
