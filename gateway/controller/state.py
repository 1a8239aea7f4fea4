"""A session's state: stored as JSON, and checked against the controller's schema if it has one."""

from collections.abc import Mapping
from copy import deepcopy
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_jsonable_python

from gateway.controller.events import StateChanged

if TYPE_CHECKING:
    from gateway.controller.change import Change


class States:
    def __init__(self, schema: type[BaseModel] | None, initial: Mapping[str, Any] | None) -> None:
        self._schema = schema
        self._initial = self.store(initial or {})

    def initial(self) -> dict[str, Any]:
        return deepcopy(self._initial)

    def store(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """Raises `ValueError` if it is not valid."""
        if self._schema:
            return self._schema.model_validate(state, by_name=True).model_dump(mode="json")
        try:
            return dict(to_jsonable_python(dict(state)))
        except PydanticSerializationError as error:
            raise ValueError(f"state is stored as JSON: {error}") from None

    def load(self, stored: dict[str, Any]) -> dict[str, Any]:
        """A copy, with the schema's own types."""
        if self._schema:
            return self._schema.model_validate(stored, by_name=True, strict=False).model_dump()
        return deepcopy(stored)


def merge(change: "Change", updates: Mapping[str, Any]) -> None:
    states, before = change.engine.states, change.session.state
    after = states.store({**states.load(before), **updates})
    if changed := [key for key, value in after.items() if (key, value) not in before.items()]:
        change.session.state = after
        change.emit(StateChanged(change.thread_id, states.load(after), changed))
