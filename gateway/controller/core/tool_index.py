"""The tools that a controller knows by name, whether or not a session is offered them."""

import logging
from collections.abc import Callable, Collection, Iterable, Sequence
from difflib import get_close_matches

from gateway.context import Dynamic
from gateway.controller.modes import Tools, as_tools, sources_in
from gateway.controller.records import Rules
from gateway.tools.tool import Tool

log = logging.getLogger(__name__)


class ToolIndex:
    """Static tools are known from the start, and dynamic ones once they have been offered."""

    def __init__(
        self,
        builtins: dict[str, Tool],
        settings: Sequence[Dynamic[Tools]],
        resolve_category: Callable[[str], str | None],
        switched_off: Collection[str],
    ) -> None:
        self.builtins = builtins
        self.private: dict[str, Tool] = {}  # offered to no model: only an `Input.call` uses them
        self.known: dict[str, Tool] = {}
        self._resolve_category = resolve_category
        self._switched_off = switched_off
        self._is_complete = not any(callable(one) or sources_in(one) for one in settings)
        self._doubted: set[str] = set()
        for setting in settings:
            if not callable(setting):
                self.learn(as_tools(setting))
        self.learn(builtins.values())

    def learn(self, tools: Iterable[Tool]) -> None:
        """Remember what these tools declare."""
        self.known.update((tool.name, tool) for tool in tools)

    def category_of(self, name: str, tool: Tool | None = None) -> str | None:
        """The program's answer, else the category of `tool` or of the known tool of that name."""
        if not (tool := tool or self.known.get(name)):
            return self._resolve_category(name)
        inherited = tool.ruled_by and self._resolve_category(tool.ruled_by)
        return self._resolve_category(name) or inherited or tool.category

    def check(self, rules: Rules) -> None:
        """Raise `ValueError` for a rule that holds back no tool, as a misspelt one would.

        With dynamic tools that cannot be known, so the name waits for `warn_of_doubts`.
        """
        for name, policy in rules.tools.items():
            if policy != "allow" and name not in self.known and name not in self._switched_off:
                if self._is_complete:
                    raise ValueError(self._complaint(name))
                self._doubted.add(name)

    def warn_of_doubts(self) -> None:
        """Once dynamic tools have been offered, log each rule that still names none of them."""
        while self._doubted:
            if (name := self._doubted.pop()) not in self.known:
                log.warning("so far, %s", self._complaint(name))

    def _complaint(self, name: str) -> str:
        near = get_close_matches(name.lower(), self.known, 1)
        advice = f"did you mean {near[0]}?" if near else f"the tools are {', '.join(self.known)}"
        return f"the rule for {name!r} names no tool; {advice}"
