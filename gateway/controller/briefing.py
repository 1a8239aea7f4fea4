"""What a model call is given: instructions, tools and model, for the agent or for a subagent."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gateway.context import Context, Dynamic, resolve
from gateway.controller import permissions
from gateway.controller.extension import Halt
from gateway.controller.modes import Mode, Subagent, Tools
from gateway.controller.turn import Turn
from gateway.memory.settings import Memory
from gateway.tools.browser.browser import browser_tools
from gateway.tools.tool import Tool, as_tool

if TYPE_CHECKING:
    from pydantic_ai.models import Model


@dataclass(frozen=True)
class Briefing:
    mode: Mode
    instructions: str
    tools: dict[str, Tool]  # only those that may be called
    model: "str | Model | None"
    fallback_model: "str | Model | None"
    memory: Memory


async def brief(turn: Turn, mode: Mode, parent_id: str | None) -> Briefing:
    live, engine, context = turn.live, turn.engine, turn.context()
    agent = engine.modes.agent_of(mode)
    model = live.model_of(turn.thread, mode)
    shared = await _resolved(engine.tools, context)
    subagent, forked, model_id = assignment(turn, parent_id)

    if subagent and not forked:
        texts = [subagent.instructions]
        tools = [
            *filter(subagent.sees, live.workspace.tools()),
            *(t for t in shared if t.name in (subagent.allowed_controller_tools or ())),
            *await _resolved(subagent.tools, context),
        ]
        chosen = turn.thread.subagent_models
        preferred = model_id or chosen.get(subagent.id) or chosen.get("")
        model = preferred or subagent.default_model_id or model
    else:
        texts = [agent.instructions, engine.instructions, mode.instructions]
        tools = [
            *live.workspace.tools(),
            *(browser_tools(live.browser) if live.browser else ()),
            *(tool for extension in engine.extensions for tool in extension.tools),
            *shared,
            *await _resolved(agent.tools if mode.tools is None else mode.tools, context),
            *await _resolved(mode.additional_tools, context),
            *(() if subagent else engine.builtins.values()),
        ]

    parts = [await resolve(text, context) for text in texts]
    if notes := await live.workspace.instructions():
        parts.append(f"The workspace's AGENTS.md says:\n{notes}")
    memory = await resolve(agent.memory, context) or await resolve(engine.memory, context)
    return Briefing(
        mode,
        "\n\n".join(filter(None, parts)),
        _permitted(turn, mode, tools),
        model,
        agent.fallback_model,
        Memory() if subagent else memory or Memory(),
    )


def assignment(turn: Turn, parent_id: str | None) -> tuple[Subagent | None, bool, str | None]:
    """Which subagent works under that call, whether it is forked, and the model asked for."""
    if not (call := turn.run.find(parent_id or "")):
        return None, False, None
    args = call.request.args
    if not (subagent := turn.engine.subagents.get(args["agent_type"])):
        raise Halt(f"There is no longer a subagent called {args['agent_type']}.")
    return subagent, bool(call.child and call.child.forked), args.get("model_id")


def _permitted(turn: Turn, mode: Mode, tools: Iterable[Tool]) -> dict[str, Tool]:
    engine, rules = turn.engine, (turn.live.record.rules, turn.engine.rules)
    if turn.run.input.call:
        return engine.private_tools
    permitted = {}
    for tool in tools:
        if engine.builtins.get(tool.name, tool) is not tool:
            continue  # under that name it would be allowed without asking
        engine.known[tool.name] = tool
        policy = permissions.by_rule(rules, tool.name, engine.category_of(tool.name, tool), tool)
        if mode.offers(tool) and policy != "deny":
            permitted[tool.name] = tool
    return permitted


async def _resolved(setting: Dynamic[Tools] | None, context: Context) -> list[Tool]:
    return as_tools(await resolve(setting, context) or ())


def as_tools(tools: Tools) -> list[Tool]:
    if isinstance(tools, Mapping):
        return [as_tool(tool, name=name) for name, tool in tools.items()]
    return [as_tool(tool) for tool in tools]
