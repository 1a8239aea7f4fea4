"""The names under which a server's tools are offered to the model."""

import re
import zlib

NAME_KEPT = 55  # characters of a long or doubled name that stand before its checksum


def spelt(name: str) -> str:
    """As every provider accepts a tool's name."""
    return re.sub(r"^(?=[\d-])|[^\w-]", "_", name, flags=re.A)


class Names:
    """A name is never passed on to another tool, since rules and grants go by name."""

    def __init__(self, server: str) -> None:
        self._server = server
        self._owners: dict[str, str] = {}

    def of(self, tool: str) -> str:
        """Our name for the tool that the server calls `tool`."""
        wanted = f"{self._server}_{tool}"
        name = spelt(wanted)
        if len(name) <= 64 and self._owners.setdefault(name, tool) == tool:
            return name
        return f"{name[:NAME_KEPT]}_{zlib.crc32(wanted.encode()):08x}"
