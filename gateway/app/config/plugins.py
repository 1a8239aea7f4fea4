"""The channels that are installed."""

import functools
from importlib.metadata import entry_points

from gateway.chat.plugin import Environment, Plugin

GROUP = "threadgate.channels"


def plugins() -> dict[str, Plugin]:
    """Every channel that loads, by name."""
    return {name: found for name, found in _load().items() if isinstance(found, Plugin)}


def broken_plugins() -> dict[str, str]:
    """Every channel that is installed but does not load, with the reason."""
    return {name: found for name, found in _load().items() if isinstance(found, str)}


def enabled_plugins(env: Environment) -> list[Plugin]:
    """The channels whose first secret is set."""
    return [each for each in plugins().values() if each.secrets and each.secrets[0].name in env]


@functools.cache
def _load() -> dict[str, Plugin | str]:
    found: dict[str, Plugin | str] = {}
    for entry in sorted(entry_points(group=GROUP), key=lambda entry: entry.name):
        try:
            plugin = entry.load()
        except Exception as error:  # somebody else's code, which must not stop the rest
            found[entry.name] = f"{entry.value} raised {type(error).__name__}: {error}"
            continue
        if isinstance(plugin, Plugin):
            found[plugin.name] = plugin
        else:
            found[entry.name] = f"{entry.value} is not a Plugin"
    return found
