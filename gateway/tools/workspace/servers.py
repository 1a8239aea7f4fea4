"""Commands that go on in the background, each thread's in a network that it has to itself."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from gateway.tools.network.routing import OnRefusal
from gateway.tools.sandbox.process import Ending, Process
from gateway.tools.sandbox.proxied_network import ProxiedNetwork
from gateway.tools.tool import ToolError
from gateway.tools.workspace.runner import NEEDS_BUBBLEWRAP, Result, Runner

MAX_RUNNING = 5  # in one thread
LIFETIME_SECONDS = 4 * 3600  # a run may wait for a card for days, but its servers do not
START_SECONDS = 3  # how long to wait for a new server to listen


@dataclass
class _Group:
    """The background commands of one piece of work. The first is number 1."""

    network: ProxiedNetwork
    processes: list[Process] = field(default_factory=list)

    @property
    def running(self) -> int:
        return sum(not process.ending.done() for process in self.processes)


# By root and thread. Work that waits for a card can go on with a new `Workspace` object.
_groups: dict[tuple[Path | None, str], _Group] = {}


class Servers:
    """The background commands in one workspace."""

    def __init__(self, root: Path | None, runner: Runner) -> None:
        self._root = root
        self._runner = replace(
            runner, sandbox=replace(runner.sandbox, pass_env=()), seconds=LIFETIME_SECONDS
        )

    @property
    def has_any(self) -> bool:
        """Whether any work under way has started a background command here."""
        return any(root == self._root for root, _ in _groups)

    def is_running(self, thread_id: str) -> bool:
        """Whether any of the thread's background commands is running."""
        group = _groups.get((self._root, thread_id))
        return bool(group and group.running)

    def network(self, thread_id: str) -> ProxiedNetwork | None:
        """The network that the thread's background commands are in, if it has started any."""
        group = _groups.get((self._root, thread_id))
        return group.network if group else None

    async def connect(
        self, thread_id: str, port: int
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Connect to one of the thread's servers. Raises `OSError` if none listens on `port`."""
        if not (network := self.network(thread_id)) or port not in network.server_ports():
            raise ConnectionRefusedError(f"No server listens on port {port}.")
        return await network.private.connect(port)

    async def start(
        self,
        thread_id: str,
        command: str,
        on_refusal: OnRefusal | None,
        before: Callable[[int], Awaitable[None]],
    ) -> Result:
        """Start a command, and wait a moment for it to listen.

        `before` is first awaited with the command's number. It must arrange a later call of `stop`.
        """
        sandbox, key = self._runner.sandbox, (self._root, thread_id)
        await sandbox.require_backend()
        if sandbox.network or not sandbox.is_active:
            raise ToolError("Not run: a background command needs a sandbox with no open network.")
        if not sandbox.can_filter_hosts:
            raise ToolError(f"Not run: a background command needs {NEEDS_BUBBLEWRAP}.")
        if key in _groups and _groups[key].running >= MAX_RUNNING:
            raise ToolError(f"Not run: {MAX_RUNNING} background commands are running. Stop one.")
        await before(len(_groups[key].processes) + 1 if key in _groups else 1)
        if key not in _groups:
            network = await self._runner.open_network((), on_refusal)
            if _groups.setdefault(key, _Group(network)).network is not network:
                await network.aclose()  # a subagent was quicker
        group = _groups[key]
        known = group.network.server_ports()
        # Without the trap, a command that ends in `&` would be over at once.
        process = self._runner.start(f"trap wait EXIT; {command}", group.network)
        group.processes.append(process)
        number = len(group.processes)
        for _ in range(20 * START_SECONDS):
            if process.ending.done() or group.network.server_ports() - known:
                break
            await asyncio.sleep(1 / 20)
        return await self.read(thread_id, number)

    async def read(self, thread_id: str, number: int, *, stop: bool = False) -> Result:
        """What a background command has printed since it was last read, and how it stands."""
        group = _groups.get((self._root, thread_id))
        if not group or not 1 <= number <= len(group.processes):
            raise ToolError(
                f"There is no process {number}. Background commands are gone once the work that "
                "started them has ended, and after a restart."
            )
        process = group.processes[number - 1]
        if stop:
            await process.stop()
        if process.ending.done():
            ending = process.ending.result()
            ending = replace(ending, summary=f"process {number} has ended: {ending.summary}")
        else:
            ports = ", ".join(map(str, sorted(group.network.server_ports()))) or "none yet"
            ending = Ending(None, f"process {number} is running; ports on localhost: {ports}")
        return await self._runner.result(process, ending, group.network)

    async def stop(self, thread_id: str) -> None:
        """End all of the thread's background commands."""
        if group := _groups.pop((self._root, thread_id), None):
            await asyncio.gather(*(process.stop() for process in group.processes))
            await group.network.aclose()
