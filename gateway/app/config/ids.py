"""Ids as an operator types them, checked and spelt as the channels report them."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from gateway.app.config.errors import suggestion
from gateway.app.config.plugins import broken_plugins, plugins
from gateway.chat.plugin import Plugin

_COLON = re.compile(r"\s*:\s*")
_BETWEEN_ENTRIES = re.compile(r"[,;\s]+")


def _split(entry: str) -> tuple[str, str, Plugin | None]:
    """The channel's name, the id, and the channel's plugin unless that is broken."""
    channel, _, name = _COLON.sub(":", entry.strip()).partition(":")
    channel, known = channel.lower(), plugins()
    if not (channel and name):
        raise ValueError(f"{entry!r} must be a channel and an id, like telegram:7 or slack:U123")
    if channel not in known and channel not in broken_plugins():
        raise ValueError(f"{entry!r} names no installed channel; {suggestion(channel, known)}")
    plugin = known.get(channel)
    # Where a channel's ids are in capitals, as Slack's are, one typed in lower case is mended.
    capitals = plugin and not re.fullmatch(plugin.person_id, plugin.example_id.lower())
    if capitals and re.search(r"\d", name):  # with no digit it is likelier to be a name
        name = name.upper()
    return channel, name, plugin


def person(entry: str) -> str:
    """A person, a group or everyone on a channel. Raises ValueError for a name."""
    channel, name, plugin = _split(entry)
    if plugin is None or name == "*":
        return f"{channel}:{name}"
    kind, colon, group = name.rpartition(":")
    for spelling in (kind.lower() + colon + group, name):
        if re.fullmatch(plugin.person_id, spelling):
            return f"{channel}:{spelling}"
    raise ValueError(f"{entry!r} must hold an id, not a name, like {channel}:{plugin.example_id}")


def room(entry: str) -> str:
    """A place. Raises ValueError for a name."""
    channel, name, plugin = _split(entry)
    numbered = plugin and re.fullmatch(r"[A-Z]*\d[A-Z\d]*", plugin.example_id)
    if numbered and not re.fullmatch(r"(-?\w*\d\w*|[A-Z]+)(:[\d.]+)?", name):
        raise ValueError(f"{entry!r} must hold the id of a channel or group, not its name")
    return f"{channel}:{name}"


def entries(value: Any) -> Any:
    """The items of a list that was typed as one string. Any other value is left alone."""
    if isinstance(value, str):
        return [entry for entry in _BETWEEN_ENTRIES.split(_COLON.sub(":", value)) if entry]
    return value


def _model(text: str) -> str:
    provider, _, name = (part.strip() for part in text.partition("/"))
    if not (re.fullmatch(r"[\w.-]+", provider) and re.fullmatch(r"\S*[^\s,;]", name)):
        raise ValueError(f"{text!r} must be provider/model, like openai/gpt-6.2-sol")
    return f"{provider.lower()}/{name}"


def _folded(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


AnyCase = BeforeValidator(_folded)

People = Annotated[tuple[Annotated[str, AfterValidator(person)], ...], BeforeValidator(entries)]
ModelId = Annotated[str, AfterValidator(_model)]
ModeId = Annotated[str, AnyCase]
