"""Things that happened and are no session event, such as a vote, a grant or a refused host."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar


@dataclass(frozen=True, kw_only=True)
class Fact:
    """A subclass names its `kind` and adds its own fields. The audit trail keeps each one."""

    kind: ClassVar[str]
    by: str | None = None  # the person who did it, or whose request did
    name: str | None = None  # of the command, tool, schedule or host
    outcome: str | None = None
    call_id: str | None = None
    source: str | None = None  # the key of the conversation that it was done in

    @property
    def details(self) -> dict[str, Any]:
        """The fields that the subclass adds."""
        return {one.name: getattr(self, one.name) for one in fields(self)[len(fields(Fact)) :]}
