"""A session's state: stored as JSON, and checked against the controller's schema if it has one."""

from collections.abc import Mapping
from copy import deepcopy
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ValidationError
from pydantic_core import PydanticSerializationError, to_jsonable_python

from gateway.controller.events import StateChanged

if TYPE_CHECKING:
    from gateway.controller.core.unit_of_work import UnitOfWork


class States:
    def __init__(self, schema: type[BaseModel] | None, initial: Mapping[str, Any] | None) -> None:
        self._schema = schema
        self._initial = self.store(initial or {})
        self._given = deepcopy(dict(initial or {}))

    def initial(self) -> dict[str, Any]:
        """For one session: the schema's default factories run anew."""
        return self.store(self._given)

    def store(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """Raises `ValueError` if it is not valid."""
        if self._schema:
            model = self._schema.model_validate(state, by_name=True)
            stored = model.model_dump(mode="json", round_trip=True, by_alias=False)
            for name, value in model:
                masked = hasattr(value, "get_secret_value") and stored.get(name) == str(value) != ""
                if masked or (name in model.model_fields_set and name not in stored):
                    raise ValueError(f"state is stored as JSON, where the schema hides {name}")
            return stored
        try:
            return dict(to_jsonable_python(dict(state)))
        except PydanticSerializationError as error:
            raise ValueError(f"state is stored as JSON: {error}") from None

    def load(self, stored: dict[str, Any]) -> dict[str, Any]:
        """A copy, with the schema's own types."""
        if not self._schema:
            return deepcopy(stored)
        try:
            state = self._schema.model_validate(deepcopy(stored), by_name=True, strict=False)
        except ValidationError as error:
            # The schema has changed since. What no longer fits starts anew; the rest is kept.
            misfits = {fault["loc"][0] for fault in error.errors() if fault["loc"]}
            mended = self._initial | {k: v for k, v in stored.items() if k not in misfits}
            if stored == self._initial:
                raise
            return self.load(self._initial if mended == stored else mended)
        return state.model_dump(round_trip=True, by_alias=False)


def merge(change: "UnitOfWork", updates: Mapping[str, Any]) -> None:
    states = change.engine.states
    current = states.load(change.session.state)
    before, after = states.store(current), states.store({**current, **updates})
    if changed := [k for k, v in after.items() if k not in before or repr(before[k]) != repr(v)]:
        change.session.state = after
        change.emit(StateChanged(change.thread_id, states.load(after), changed))
