"""A session's state: stored as JSON, and checked against the controller's schema if it has one."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any

from pydantic import AliasChoices, AliasPath, BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import PydanticSerializationError, to_jsonable_python


class States:
    """Converts between state as programs see it and as it is stored."""

    def __init__(self, schema: type[BaseModel] | None, initial: Mapping[str, Any] | None) -> None:
        self._schema = schema
        self._initial = self.store(initial or {}, typed=initial)
        self._given = deepcopy(dict(initial or {}))

    def initial(self) -> dict[str, Any]:
        """For one session: the schema's default factories run anew."""
        return self.store(self._given)

    def store(
        self, state: Mapping[str, Any], typed: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """Raises `ValueError` if it is not valid, or the schema would drop a key of `typed`."""
        if self._schema:
            model = self._schema.model_validate(state, by_name=True)
            for key in _dropped(typed, model):
                raise ValueError(f"{self._schema.__name__} has no field {key!r}")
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

    def merge(
        self, stored: dict[str, Any], updates: Mapping[str, Any]
    ) -> tuple[dict[str, Any], list[str]]:
        """What to store after these updates, and the keys that they change.

        What another version of the schema stored stays, wherever the updates do not replace it.
        """
        current = self.load(stored)
        fields = self._schema.model_fields if self._schema else {}
        aliased = {name for name, field in fields.items() if updates.keys() & _aliases(field)}
        others = {name: value for name, value in current.items() if name not in aliased}
        before, after = self.store(current), self.store({**others, **updates}, typed=updates)
        changed = [k for k, v in after.items() if k not in before or repr(before[k]) != repr(v)]
        kept = (
            after | stored | {k: _overlaid(stored.get(k), before.get(k), after[k]) for k in changed}
        )
        is_faithful = not self._schema or self.store(self.load(kept)) == after
        return kept if is_faithful else stored | after, changed


def _overlaid(stored: Any, before: Any, after: Any) -> Any:
    """`after`, with those parts of `stored` that the schema did not read into `before`."""
    if not all(isinstance(value, dict) for value in (stored, before, after)):
        return after
    unread = {key: value for key, value in stored.items() if key not in before}
    return unread | {k: _overlaid(stored.get(k), before.get(k), v) for k, v in after.items()}


def _dropped(given: object, parsed: object) -> Iterator[str]:
    """The keys in `given` for which its schema has no field."""
    if isinstance(given, list) and isinstance(parsed, list):
        for pair in zip(given, parsed, strict=False):
            yield from _dropped(*pair)
    elif isinstance(given, Mapping) and isinstance(parsed, BaseModel):
        kind = type(parsed)
        names = {key: name for name, f in kind.model_fields.items() for key in (name, *_aliases(f))}
        for key, value in given.items():
            if key in names:
                yield from (f"{key}.{one}" for one in _dropped(value, getattr(parsed, names[key])))
            elif key not in (parsed.model_extra or ()) and key not in kind.model_computed_fields:
                yield key


def _aliases(field: FieldInfo) -> list[object]:
    alias = field.validation_alias
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
    return [one.path[0] if isinstance(one, AliasPath) else one for one in choices]
