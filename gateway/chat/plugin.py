"""How the `gateway` command finds, sets up and checks a channel.

A package offers a `Plugin` under the entry point group `threadgate.channels`. Importing it must
be cheap: the SDK loads inside `create` and `check`.
"""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from gateway.chat.port import Channel

Environment = Mapping[str, str]  # the process's variables over those in `.env`; none is blank


@dataclass(frozen=True)
class Finding:
    """One line of `gateway doctor`."""

    level: Literal["ok", "warning", "failure"]
    setting: str
    text: str  # what was found and, unless all is well, the remedy


@dataclass(frozen=True)
class Secret:
    """A variable that is masked wherever it appears, and that `gateway init` may ask for."""

    name: str
    how: str = ""  # the steps to get one; `init` asks only for those that have them


@dataclass(frozen=True)
class Plugin:
    """A channel as a package offers it: its settings, and how to make and check it."""

    name: str
    secrets: tuple[Secret, ...]  # the channel is on when the first is set
    create: Callable[[Environment], Channel]  # no I/O; `Misconfigured` for a wrong setting
    # The pattern of an entry in an access list, after `name:`. Some platforms' ids hold colons.
    person_id: str = r"[\w.-]+|[^\s:]+(:[^\s:]+)+"
    example_id: str = "ID"
    check: Callable[[Environment], Awaitable[list[Finding]]] | None = None
    manifest: Callable[[], str] | None = None  # the app definition, as in `manifests/`
    # Follows a `check` that passed, but not beside a running gateway, which it would disturb.
    check_rivals: Callable[[Environment], Awaitable[list[Finding]]] | None = None
    settings: tuple[str, ...] = ()  # the other variables that it reads

    @property
    def variables(self) -> tuple[str, ...]:
        """The names of all the variables that the channel reads."""
        return (*(secret.name for secret in self.secrets), *self.settings)
