"""The gateway's own agent: the built-in modes and subagent, with `gateway.toml` laid over them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from gateway.app.agent import instructions
from gateway.app.config.errors import SettingsError
from gateway.app.config.file import Config
from gateway.app.config.schema import PlaceTable
from gateway.chat.address import place_of
from gateway.context import Context
from gateway.controller.modes import Agent, Mode, Subagent
from gateway.models.cost import has_price

_EXPLORER = Subagent(
    "explorer",
    name="Explorer",
    description=instructions.EXPLORER_DESCRIPTION,
    instructions=instructions.EXPLORER,
    read_only=True,
)


def agent(config: Config, model: str, table_for: Callable[[str], PlaceTable | None]) -> Agent:
    """The agent, whose instructions end with the place's own or else the general ones."""

    def told(context: Context) -> str:
        place = table_for(place_of(context.scope))
        own = (
            place.instructions if place and place.instructions is not None else config.instructions
        )
        return f"{instructions.AGENT}\n\n{own}".strip()

    return Agent("threadgate", instructions=told, model=model, fallback_model=config.fallback_model)


def modes(config: Config, also_in_plan: Iterable[str]) -> list[Mode]:
    """Plan, build and the operator's own modes. Plan also offers the tools in `also_in_plan`."""
    found = {
        "plan": Mode(
            "plan",
            name="Plan",
            description="reads and plans; changes nothing",
            instructions=instructions.PLAN,
            transitions_to="build",
            read_only=True,
        ),
        "build": Mode(
            "build",
            name="Build",
            description="writes files, and asks before commands",
            instructions=instructions.BUILD,
        ),
    }
    for id, table in config.modes.items():
        given = _renamed(table.model_dump(exclude_none=True), model="default_model_id")
        if table.transitions_to == id:
            raise SettingsError(f"modes.{id}.transitions_to: must be another mode")
        if table.available_tools is not None:  # the list names all that the mode offers
            given["read_only"] = False
        found[id] = replace(found.get(id) or Mode(id), **given)
    listed = (*(found["plan"].available_tools or ()), *also_in_plan)
    found["plan"] = replace(found["plan"], available_tools=listed)
    return list(found.values())


def subagents(config: Config) -> list[Subagent]:
    """The explorer, unless it is switched off, and the operator's own subagents."""
    found = {_EXPLORER.id: _EXPLORER}
    for id, table in config.subagents.items():
        known = found.pop(id, None)
        if not table.enabled:
            continue
        if not (known or (table.description and table.instructions)):
            raise SettingsError(f"subagents.{id}: needs a description and instructions")
        given = _renamed(
            table.model_dump(exclude_none=True, exclude={"enabled"}),
            model="default_model_id",
            workspace_tools="allowed_workspace_tools",
            tools="allowed_controller_tools",
        )
        found[id] = replace(known, **given) if known else Subagent(id, **{"name": id, **given})
    return list(found.values())


def unpriced(config: Config, default: str) -> Iterator[tuple[str, str]]:
    """Each model with no known price that a place with a dollar cap uses, after its setting."""
    shared = {key: id for key, id in config.models.items() if not key.startswith("places.")}
    for place in ("", *config.places):
        if config.budget_for(place).usd_per_day or config.budget.total_usd_per_day:
            own = config.places[place].model if place else None
            first = {f'places."{place}".model': own} if own else {"GATEWAY_MODEL": default}
            yield from ((key, id) for key, id in (first | shared).items() if not has_price(id))


def _renamed(given: dict[str, Any], **names: str) -> dict[str, Any]:
    return {names.get(key, key): value for key, value in given.items()}
