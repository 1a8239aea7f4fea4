"""Reads a function's signature and docstring into a JSON schema and a validator."""

import inspect
from collections.abc import Callable
from functools import partial
from types import CodeType
from typing import Annotated, Any, get_args, get_type_hints
from weakref import WeakKeyDictionary

from pydantic import ConfigDict, Field, create_model
from pydantic.json_schema import GenerateJsonSchema

from gateway.context import Context


class Signature:
    """The parameters of a function that are left once `bound` and `fixed` ones are taken out."""

    def __init__(self, function: Callable[..., Any], bound: int, fixed: tuple[str, ...]) -> None:
        self.description = inspect.getdoc(function) or ""
        self.context_names: list[str] = []
        hints = get_type_hints(function, include_extras=True)
        fields: dict[str, Any] = {}
        for parameter in list(inspect.signature(function).parameters.values())[bound:]:
            name, hint = parameter.name, hints.get(parameter.name, Any)
            if name in fixed or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                continue
            if parameter.kind is parameter.POSITIONAL_ONLY:
                raise TypeError(f"{function.__name__}: a tool is called by keyword, {name} is not")
            if any(Context in getattr(each, "__mro__", ()) for each in (hint, *get_args(hint))):
                self.context_names.append(name)
                continue
            default = ... if parameter.default is parameter.empty else parameter.default
            # Under an alias, as `json`, `copy` and `_x` are fine parameters but not fine fields.
            fields[f"field_{name}"] = (Annotated[hint, Field(alias=name)], default)
        self._model = create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)
        self.schema = self._model.model_json_schema(schema_generator=_Compact)

    def validate(self, args: dict[str, Any]) -> dict[str, Any]:
        """Keyword arguments, defaults included. Raises pydantic's `ValidationError`."""
        values = vars(self._model.model_validate(args))
        return {name.removeprefix("field_"): value for name, value in values.items()}


class _Compact(GenerateJsonSchema):
    """Leaves out what tells a model nothing: every schema is sent with every request."""

    def generate(self, schema: Any, mode: Any = "validation") -> dict[str, Any]:
        result = super().generate(schema, mode)
        for part in (result, *result.get("$defs", {}).values()):
            part.pop("title", None)
        del result["additionalProperties"]
        return result

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> dict[str, Any]:
        default = schema.get("default", ...)
        if default is False or default in ([], ()):
            return self.generate_inner(schema["schema"])
        if default is not None:
            return super().default_schema(schema)
        inner = schema["schema"]
        return self.generate_inner(inner["schema"] if inner["type"] == "nullable" else inner)


# By code object, which all closures of one `def` share. Entries hold no function or instance.
_known: WeakKeyDictionary[CodeType, dict[object, tuple[object, Signature]]] = WeakKeyDictionary()


def signature_of(function: Any) -> tuple[str, Signature]:
    """The name and signature of a function, method, partial or callable object."""
    bound, fixed, name = 0, tuple[str, ...](), None
    while True:
        if isinstance(function, partial):
            bound, fixed = bound + len(function.args), (*fixed, *function.keywords)
            function = function.func
        elif inspect.ismethod(function):
            bound, function = bound + 1, function.__func__
        elif hasattr(function, "__wrapped__"):
            name, function = name or getattr(function, "__name__", None), function.__wrapped__
        elif inspect.isfunction(function):
            break
        elif callable(function) and inspect.ismethod(function.__call__):
            name, function = name or type(function).__name__, function.__call__
        else:
            raise TypeError(f"A tool is a Python function, not {type(function).__name__}")
    variants = _known.setdefault(function.__code__, {})
    # Closures of one `def` can still differ in these.
    traits = (
        function.__annotations__,
        function.__defaults__,
        function.__kwdefaults__,
        function.__doc__,
    )
    found = variants.get((bound, fixed))
    if found is None or found[0] != traits:
        found = variants[bound, fixed] = (traits, Signature(function, bound, fixed))
    return name or function.__name__, found[1]
