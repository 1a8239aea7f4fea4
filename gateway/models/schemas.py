"""Tools' JSON schemas: a form that every provider takes, and arguments made to fit them."""

import json
import re
from contextlib import suppress
from typing import Any

Schema = dict[str, Any]
_Fields = tuple[Schema, list[str]]

_UNIONS = ("anyOf", "oneOf")
_NOT_AT_THE_TOP = frozenset({*_UNIONS, "allOf", "$ref", "enum", "not"})
_DEEPEST = 8  # levels of an argument that are fitted
_TYPES = {
    str: {"string"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    list: {"array"},
    dict: {"object"},
    type(None): {"null"},
}


def plain_object(schema: Schema) -> Schema:
    """`schema` with no union at its top, for which Anthropic and OpenAI refuse a whole request.

    The result allows all that the original does. The tool still checks what it is given.
    """
    if schema.get("type") == "object" and _NOT_AT_THE_TOP.isdisjoint(schema):
        return schema
    known: dict[int, _Fields] = {}
    properties, required = _fields(schema, schema, known)
    plain = {key: value for key, value in schema.items() if key not in _NOT_AT_THE_TOP}
    plain |= {"type": "object", "properties": properties, "required": required}
    needs = (_fields(one, schema, known)[1] for one in _listed(schema, *_UNIONS))
    if len(choices := dict.fromkeys(" and ".join(names) for names in needs if names)) > 1:
        hint = f"Give {'; or '.join(choices)}."
        plain["description"] = f"{schema.get('description', '')} {hint}".strip()
    return plain


def _fields(schema: Schema, root: Schema, known: dict[int, _Fields]) -> _Fields:
    """Every property that some branch has, and the names that all of them require."""
    if id(schema) in known:
        return known[id(schema)]
    known[id(schema)] = {}, []  # for a schema that refers to itself
    all_of = [*_listed(schema, "allOf"), *filter(None, [_target(schema, root)])]
    parts = [_fields(one, root, known) for one in all_of]
    parts.insert(0, (_properties(schema), _required(schema)))
    branches = [_fields(one, root, known) for one in _listed(schema, *_UNIONS)]
    required = [name for _, names in parts for name in names]
    for _, names in branches[:1]:
        required += [name for name in names if all(name in other for _, other in branches)]
    forms: dict[str, list[Any]] = {}
    for properties, _ in (*parts, *branches):
        for name, form in properties.items():
            if form not in forms.setdefault(name, []):
                forms[name].append(form)
    merged = {name: it[0] if len(it) == 1 else {"anyOf": it} for name, it in forms.items()}
    known[id(schema)] = merged, list(dict.fromkeys(required))
    return known[id(schema)]


def fitted(args: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """`args`, with each value of the wrong type converted if it can mean only one thing."""
    schema = plain_object(schema)
    return _fit_object(args, schema, schema, _DEEPEST)


def _fit_object(value: dict[str, Any], schema: Schema, root: Schema, depth: int) -> dict[str, Any]:
    result, properties = {}, _properties(schema)
    for name, item in value.items():
        forms = _forms(properties.get(name), root, set())
        is_optional = name not in _required(schema)
        if not (item is None and is_optional and forms and not _matching(item, forms)):
            result[name] = _fit(item, forms, root, depth - 1)
    return result


def _fit(value: Any, forms: list[Schema], root: Schema, depth: int) -> Any:
    if not (forms and depth > 0):
        return value
    value = next((it for it in (value, *_readings(value)) if _matching(it, forms)), value)
    match value, _matching(value, forms):
        case dict(), [form]:
            return _fit_object(value, form, root, depth)
        case list(), [form]:
            inner = _forms(form.get("items"), root, set())
            return [_fit(item, inner, root, depth - 1) for item in value]
    return value


def _readings(value: Any) -> list[Any]:
    """What else a value may stand for, the likeliest first."""
    if isinstance(value, str):
        readings, text = [], value.strip()
        with suppress(ValueError, RecursionError):
            decoded = json.loads(text.lower() if text in ("True", "False") else text)
            json.dumps(decoded, allow_nan=False)
            readings.append(decoded)
        # "a, b" might be one item or two.
        return readings if re.search(r"^\[|^$|[,\n]", text) else [*readings, [value]]
    if isinstance(value, float):  # not as text: 1.10 has already become 1.1
        return [int(value), [value]] if value.is_integer() else [[value]]
    if type(value) is int:
        return [str(value), [value]]
    return [[value]] if isinstance(value, dict) else []


def _forms(schema: Any, root: Schema, seen: set[int]) -> list[Schema]:
    """The typed alternatives of a schema; none if it does not limit the type."""
    if not (schema and isinstance(schema, dict)) or id(schema) in seen:
        return []
    if "type" in schema:
        return [schema]
    seen.add(id(schema))
    branches = _listed(schema, *_UNIONS) or [_target(schema, root)]
    found = [_forms(one, root, seen) for one in branches]
    return [form for forms in found for form in forms] if all(found) else []


def _matching(value: Any, forms: list[Schema]) -> list[Schema]:
    def types(form: Schema) -> list[Any]:
        return form["type"] if isinstance(form["type"], list) else [form["type"]]

    return [form for form in forms if not _TYPES[type(value)].isdisjoint(map(str, types(form)))]


def _properties(schema: Schema) -> Schema:
    return found if isinstance(found := schema.get("properties"), dict) else {}


def _required(schema: Schema) -> list[str]:
    """Some tools follow an old draft, in which a property says `required: true` of itself."""
    return found if isinstance(found := schema.get("required"), list) else []


def _listed(schema: Schema, *keys: str) -> list[Schema]:
    return [one for key in keys for one in schema.get(key) or () if isinstance(one, dict)]


def _target(schema: Schema, root: Schema) -> Schema:
    """What the schema's `$ref` points at within `root`, or an empty schema."""
    start, *path = str(schema.get("$ref")).split("/")
    found: Any = root if start == "#" else None
    for key in path:
        found = found.get(key) if isinstance(found, dict) else None
    return found if isinstance(found, dict) else {}
