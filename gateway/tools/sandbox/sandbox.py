"""The operator's choices for commands, and how they become a running process."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Literal, get_args

from gateway.tools.network.hosts import HostRules
from gateway.tools.sandbox.backend import Backend, Confinement
from gateway.tools.sandbox.remedies import UNCONFINED
from gateway.tools.sandbox.selection import SHELL, Preference, select_backend
from gateway.tools.sandbox.supervisor.launch import Launch
from gateway.tools.sandbox.toolchains import find_toolchains
from gateway.tools.tool import ToolError

Mode = Literal["auto", "required", "off"]

# Ask programs for plain output that appears at once.
_PLAIN = {"LANG": "C.UTF-8", "TERM": "dumb", "NO_COLOR": "1", "PYTHONUNBUFFERED": "1"}
_CONTAINER_MEMORY = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class Sandbox:
    """What commands may see, reach and use. Only with `mode="off"` do they run unconfined.

    Where no back end works, `auto` refuses each command, and `required` stops the gateway too.
    """

    mode: Mode = "auto"
    network: bool = False  # the host's whole network
    pass_env: Sequence[str] = ()
    read_only: Sequence[Path | str] = ()
    env: Mapping[str, str] | None = field(default=None, repr=False)  # holds `pass_env`'s values
    _: KW_ONLY
    hosts: Sequence[str] = ()  # reached through the proxy
    backend: Preference = "auto"
    memory: int | None = None  # bytes for one command; by default half of the machine's
    processes: int = 1024  # for one command, threads included
    home: Path | None = None  # a writable HOME that lasts; by default each command's is empty
    variables: Mapping[str, str] = field(default_factory=dict)  # not secret; a PATH goes in front

    def __post_init__(self) -> None:
        for name, choices in (("mode", get_args(Mode)), ("backend", get_args(Preference))):
            if (value := getattr(self, name)) not in choices:
                listed = f"{', '.join(choices[:-1])} or {choices[-1]}"
                raise ValueError(f"The sandbox {name} is {listed}, not {value!r}")
        if any(isinstance(one, str) for one in (self.pass_env, self.read_only, self.hosts)):
            raise ValueError("The sandbox's pass_env, read_only and hosts are lists")
        if self.processes < 1 or (self.memory is not None and self.memory < 1):
            raise ValueError("The sandbox's memory and processes must be above 0")
        HostRules(self.hosts)

    @staticmethod
    async def probe(backend: Preference = "auto") -> str | None:
        """None if commands can be confined here, else why not and what to do. Tried only once."""
        selection = await asyncio.to_thread(select_backend, backend)
        return None if selection.backend else f"{selection.explain()} {UNCONFINED}"

    @property
    def active_backend(self) -> Backend | None:
        """What confines commands here, if anything does."""
        return None if self.mode == "off" else select_backend(self.backend).backend

    @property
    def is_active(self) -> bool:
        """Whether commands run confined."""
        return self.active_backend is not None

    @property
    def can_filter_hosts(self) -> bool:
        """Whether commands get a network of their own, which host lists and servers need."""
        backend = self.active_backend
        return bool(backend and backend.new_network) and not self.network

    @property
    def memory_limit(self) -> int:
        """The bytes of memory that one command may take."""
        return self.memory or _machine_memory() // 2

    async def require_backend(self) -> None:
        """Raises `ToolError` unless commands can be confined, or the mode is off."""
        if self.mode != "off" and (obstacle := await self.probe(self.backend)):
            raise ToolError(f"Not run, because no sandbox works here: {obstacle}")

    def launch(
        self,
        command: str,
        seconds: float,
        confinement: Confinement,
        variables: Mapping[str, str],
        cleanup: ExitStack,
    ) -> Launch:
        """How to start `command`, with these settings added to `confinement`. It blocks."""
        toolchains, backend = find_toolchains(), self.active_backend
        assert backend or self.mode == "off"
        home = self.home and Path(os.path.realpath(self.home))
        if home:
            home.mkdir(parents=True, exist_ok=True)
        search = toolchains.variables["PATH"] if backend else os.environ.get("PATH", os.defpath)
        in_front = (self.variables.get("PATH"), f"{home}/.local/bin" if home else None)
        source = os.environ if self.env is None else self.env
        env = {
            **_PLAIN,
            **toolchains.variables,
            "HOME": str(home or os.path.expanduser("~")),
            **self.variables,
            "PATH": os.pathsep.join(filter(None, (*in_front, search))),
            **{name: source[name] for name in self.pass_env if name in source},
            **variables,
        }
        shown = (Path(os.path.abspath(os.path.expanduser(path))) for path in self.read_only)
        out_of_reach = {*confinement.hidden, confinement.root}
        confinement = replace(
            confinement,
            home=home,
            system=[path for path in toolchains.paths if not out_of_reach & {path, *path.parents}],
            read_only=[*confinement.read_only, *shown],
        )
        disks = () if confinement.throwaway else tuple(map(str, confinement.writable))
        argv, cwd = [SHELL, "-c", command], str(confinement.root)
        launch = Launch(argv, env, cwd, seconds, self.memory_limit, self.processes, disks)
        return backend.confine(launch, confinement, cleanup) if backend else launch


@cache
def _machine_memory() -> int:
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for limit in _CONTAINER_MEMORY:
        with suppress(OSError, ValueError):
            sizes.append(int(Path(limit).read_text()))
    return min(sizes)
