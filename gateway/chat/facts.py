"""What people do in chat, as the audit trail and other extensions are told of it."""

from dataclasses import dataclass

from gateway.facts import Fact


@dataclass(frozen=True, kw_only=True)
class Requested(Fact):
    """A message for the agent. For a turn that no message started, `name` says what did."""

    kind = "request"
    text: str
    files: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Commanded(Fact):
    """A chat command. `name` is the command, and `text` what followed it."""

    kind = "command"
    text: str


@dataclass(frozen=True, kw_only=True)
class Voted(Fact):
    """A choice made on a card, which is the `outcome`."""

    kind = "vote"
