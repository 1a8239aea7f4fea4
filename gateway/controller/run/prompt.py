"""What a model call is given: instructions, tools and model, for the agent or for a subagent."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gateway.context import Context, Dynamic, resolve
from gateway.controller import permissions
from gateway.controller.core.extension import Halt
from gateway.controller.core.lease import RunLease
from gateway.controller.modes import Mode, Subagent, Tools
from gateway.masking import storable
from gateway.memory.settings import Memory
from gateway.tools.browser.tools import BrowserTools
from gateway.tools.tool import Tool, as_tool

if TYPE_CHECKING:
    from pydantic_ai.models import Model


@dataclass(frozen=True)
class Prompt:
    mode: Mode
    instructions: str
    tools: dict[str, Tool]  # only those that may be called
    model: "str | Model | None"
    fallback_model: "str | Model | None"
    memory: Memory
    plan_covers: tuple[str, ...]  # the contained work that a plan submitted now would allow


async def brief(lease: RunLease, mode: Mode, parent_id: str | None) -> Prompt:
    core, engine, context = lease.core, lease.engine, lease.context()
    agent = engine.modes.agent_of(mode)
    model = core.model_of(lease.thread, mode)
    shared = await _resolved(engine.tools, context)
    subagent, forked, model_id = assignment(lease, parent_id)

    if subagent and not forked:
        texts = [subagent.instructions]
        tools = [
            *filter(subagent.sees, core.workspace.tools()),
            *(t for t in shared if t.name in (subagent.allowed_controller_tools or ())),
            *await _resolved(subagent.tools, context),
        ]
        chosen = lease.thread.subagent_models
        preferred = model_id or chosen.get(subagent.id) or chosen.get("")
        model = preferred or subagent.default_model_id or model
    else:
        texts = [agent.instructions, engine.instructions, mode.instructions]
        tools = [
            *core.workspace.tools(),
            *(
                BrowserTools(core.browser, core.workspace, lease.thread.id).tools()
                if core.browser
                else ()
            ),
            *(tool for extension in engine.extensions for tool in extension.tools),
            *shared,
            *await _resolved(agent.tools if mode.tools is None else mode.tools, context),
            *await _resolved(mode.additional_tools, context),
            *(() if subagent else engine.builtins.values()),
        ]

    parts = [await resolve(text, context) for text in texts]
    if notes := await core.workspace.instructions():
        parts.append(f"The workspace's AGENTS.md says:\n{notes}")
    memory = await resolve(agent.memory, context) or await resolve(engine.memory, context)
    return Prompt(
        mode,
        "\n\n".join(filter(None, parts)),
        _permitted(lease, mode, tools),
        model,
        agent.fallback_model,
        Memory() if subagent else memory or Memory(),
        _plan_covers(lease, mode, tools),
    )


async def situation(lease: RunLease) -> tuple[str, ...]:
    """What the extensions say of where the agent is, and what its tools have lost."""
    lines = [line for one in lease.engine.extensions for line in await one.situation(lease)]
    lines += [text for token, text in lease.run.held.items() if token not in lease.core.held]
    return tuple(storable(line) for line in lines if line)


def assignment(lease: RunLease, parent_id: str | None) -> tuple[Subagent | None, bool, str | None]:
    """Which subagent works under that call, whether it is forked, and the model asked for."""
    if not (call := lease.run.find(parent_id or "")):
        return None, False, None
    args = call.request.args
    if not (subagent := lease.engine.subagents.get(args["agent_type"])):
        raise Halt(f"There is no longer a subagent called {args['agent_type']}.")
    return subagent, bool(call.child and call.child.forked), args.get("model_id")


def _permitted(lease: RunLease, mode: Mode, tools: Iterable[Tool]) -> dict[str, Tool]:
    engine, rules = lease.engine, (lease.core.record.rules, lease.engine.rules)
    if lease.run.input.call:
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


def _plan_covers(lease: RunLease, mode: Mode, tools: Iterable[Tool]) -> tuple[str, ...]:
    engine, rules = lease.engine, (lease.core.record.rules, lease.engine.rules)
    if not engine.plans_cover_contained:
        return ()
    building = engine.modes.get(mode.transitions_to) or mode
    phrases = (
        tool.covered_as
        for tool in tools
        if tool.covered_as
        and building.offers(tool)
        and permissions.rule_for(rules, tool.name, engine.category_of(tool.name, tool), tool)
        in (None, "allow")
    )
    return tuple(dict.fromkeys(phrases))


async def _resolved(setting: Dynamic[Tools] | None, context: Context) -> list[Tool]:
    return as_tools(await resolve(setting, context) or ())


def as_tools(tools: Tools) -> list[Tool]:
    if isinstance(tools, Mapping):
        return [as_tool(tool, name=name) for name, tool in tools.items()]
    return [as_tool(tool) for tool in tools]
