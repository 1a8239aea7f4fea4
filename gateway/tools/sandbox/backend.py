"""The interface between a command and whatever confines it."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from gateway.tools.sandbox.private_network import PrivateNetwork
from gateway.tools.sandbox.supervisor.launch import Launch


@dataclass(frozen=True)
class Confinement:
    """All that one command may reach. A path is the same inside the sandbox as outside."""

    root: Path  # writable; like `home` and `hidden`, it leads through no link
    home: Path | None = None  # writable; without one, HOME is a temporary folder
    system: Sequence[Path] = ()  # programs and their settings, read-only
    read_only: Sequence[Path] = ()  # anything else to read, also within the root
    disposable: Sequence[Path] = ()  # read-only too where that is free; changing these does no harm
    hidden: Sequence[Path] = ()  # out of reach, except for the paths above that lie within
    network: PrivateNetwork | bool = False  # True is the host's own
    sealed: bool = False  # no socket or pipe in any folder may lead to another process
    throwaway: bool = False  # nothing that it writes may last

    @property
    def writable(self) -> list[Path]:
        """The root, and the home if there is one."""
        return [self.root, self.home] if self.home else [self.root]


class Backend(Protocol):
    """A way to confine commands. Where it cannot do just what is asked, it allows less."""

    name: str
    new_network: Callable[[], PrivateNetwork] | None  # host lists and servers need this

    def confine(self, launch: Launch, confinement: Confinement, cleanup: ExitStack) -> Launch:
        """`launch`, changed so that its command runs confined. It may block.

        `cleanup` is closed when the command has ended. Raises `ToolError` to refuse.
        """

    def facts(self, *, shared: bool) -> list[str]:
        """What the model must know about this back end. A `shared` root may hold guarded paths."""
