"""What a model call is given: instructions, tools and model, for the agent or for a subagent."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gateway.context import Context, Dynamic, resolve
from gateway.controller import permissions
from gateway.controller.core.extension import Halt
from gateway.controller.core.lease import RunLease
from gateway.controller.core.session_core import SessionCore
from gateway.controller.modes import Mode, Subagent, Tools, as_tools, sources_in
from gateway.masking import storable
from gateway.memory.settings import Memory
from gateway.tools.browser.tools import BrowserTools
from gateway.tools.tool import Tool

if TYPE_CHECKING:
    from pydantic_ai.models import Model


@dataclass(frozen=True)
class Prompt:
    """All that one step of an agent or a subagent needs, apart from the transcript."""

    mode: Mode
    instructions: str
    tools: dict[str, Tool]  # only those that may be called
    model: "str | Model | None"
    fallback_model: "str | Model | None"
    memory: Memory
    plan_covers: tuple[str, ...]  # the contained work that a plan submitted now would allow


async def build(lease: RunLease, mode: Mode, parent_id: str | None) -> Prompt:
    """Resolve the dynamic settings for the agent, or for the subagent under `parent_id`."""
    core, definition, context = lease.core, lease.definition, lease.context()
    agent = definition.modes.agent_of(mode)
    model = core.model_of(lease.thread, mode)
    shared = await _resolved(definition.tools, context)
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
        browsing = core.browser and BrowserTools(core.browser, core.workspace, lease.thread.id)
        briefings = [await extension.briefing(lease) for extension in core.extensions]
        texts = [agent.instructions, definition.instructions, mode.instructions]
        texts += [briefing.instructions for briefing in briefings]
        tools = [
            *core.workspace.tools(),
            *(browsing.tools() if browsing else ()),
            *(tool for extension in core.extensions for tool in extension.tools),
            *(tool for briefing in briefings for tool in briefing.tools),
            *shared,
            *await _resolved(agent.tools if mode.tools is None else mode.tools, context),
            *await _resolved(mode.additional_tools, context),
            *(() if subagent else core.tools.builtins.values()),
        ]

    parts = [await resolve(text, context) for text in texts]
    if notes := await core.workspace.instructions():
        parts.append(f"The workspace's instructions say:\n{notes}")
    memory = await resolve(agent.memory, context) or await resolve(definition.memory, context)
    return Prompt(
        mode,
        "\n\n".join(filter(None, parts)),
        _permitted(lease, mode, tools),
        model,
        agent.fallback_model,
        Memory() if subagent else memory or Memory(),
        _plan_covers(core, mode, tools),
    )


async def situation(lease: RunLease, prompt: Prompt) -> tuple[str, ...]:
    """Where the agent is, what an approval will allow, and what its tools have lost."""
    lines = [line for one in lease.core.extensions for line in await one.situation(lease)]
    if prompt.plan_covers and "submit_plan" in prompt.tools:
        lines.append(
            f"Approving a plan allows {', '.join(prompt.plan_covers)} until this request is done, "
            "with no card. Any other command asks, unless the plan's `commands` list it."
        )
    lines += [text for token, text in lease.run.held.items() if token not in lease.core.held]
    return tuple(storable(line) for line in lines if line)


def assignment(lease: RunLease, parent_id: str | None) -> tuple[Subagent | None, bool, str | None]:
    """Which subagent works under that call, whether it is forked, and the model asked for."""
    if not (call := lease.run.find(parent_id or "")):
        return None, False, None
    args = call.request.args
    if not (subagent := lease.definition.subagents.get(args["agent_type"])):
        raise Halt(f"There is no longer a subagent called {args['agent_type']}.")
    return subagent, bool(call.child and call.child.forked), args.get("model_id")


def _permitted(lease: RunLease, mode: Mode, tools: Sequence[Tool]) -> dict[str, Tool]:
    index, rules = lease.core.tools, lease.core.rules
    if lease.run.input.call:
        return index.private
    # Under a built-in tool's name, another tool would be allowed without asking.
    tools = [tool for tool in tools if index.builtins.get(tool.name, tool) is tool]
    index.learn(tools)
    index.warn_of_doubts()
    return {
        tool.name: tool
        for tool in tools
        if mode.offers(tool)
        and permissions.by_rule(rules, tool.name, index.category_of(tool.name, tool), tool)
        != "deny"
    }


def _plan_covers(core: SessionCore, mode: Mode, tools: Sequence[Tool]) -> tuple[str, ...]:
    if not core.definition.plans_cover_contained:
        return ()
    building = core.definition.modes.get(mode.transitions_to) or mode
    phrases: dict[str, None] = {}
    for tool in tools:
        if tool.covered_as and building.offers(tool):
            category = core.tools.category_of(tool.name, tool)
            if permissions.rule_for(core.rules, tool.name, category, tool) in (None, "allow"):
                phrases[tool.covered_as] = None
    return tuple(phrases)


async def _resolved(setting: Dynamic[Tools] | None, context: Context) -> list[Tool]:
    if not (given := await resolve(setting, context)):
        return []
    served = [tool for source in sources_in(given) for tool in await source.tools()]
    return [*as_tools(given), *served]
