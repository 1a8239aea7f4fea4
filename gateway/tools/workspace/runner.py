"""Runs commands in one workspace, and words their results."""

import asyncio
import os
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, ExitStack
from dataclasses import dataclass, field, replace

from gateway.tools.network.hosts import HostRules
from gateway.tools.network.routing import OnRefusal, Refusal, Router
from gateway.tools.sandbox.backend import Confinement
from gateway.tools.sandbox.process import Ending, Process
from gateway.tools.sandbox.proxied_network import ProxiedNetwork
from gateway.tools.sandbox.sandbox import Sandbox
from gateway.tools.sandbox.supervisor.launch import Launch
from gateway.tools.tool import ToolError
from gateway.tools.workspace.path_guard import PathGuard
from gateway.tools.workspace.uploads import shorten

NEEDS_BUBBLEWRAP = "bubblewrap, which does not work on this host. `gateway doctor` says why"


@dataclass(frozen=True)
class Result:
    """What came of a command."""

    status: int | None  # None if it was stopped at a limit, or is still running
    text: str  # plain, masked and of a length fit for a model; its last line says how it ended
    refused: list[Refusal] = field(default_factory=list)  # connections


@dataclass(frozen=True)
class Runner:
    """Runs commands. `guard` is called anew for each, on a thread, because it blocks."""

    sandbox: Sandbox
    guard: Callable[[], PathGuard]
    seconds: float
    shared: bool
    output_guard: Callable[[], PathGuard] | None = None  # if long output is kept elsewhere

    def further_hosts(self, hosts: Sequence[str]) -> list[str]:
        """Those of `hosts` that the operator has not listed."""
        return HostRules(self.sandbox.hosts, hosts).further

    def is_contained(self, hosts: Sequence[str] = ()) -> bool:
        """Whether a command can change only its conversation's own files, and leak nothing."""
        is_open = self.shared or self.sandbox.network or self.sandbox.pass_env
        return not is_open and not self.further_hosts(hosts) and self.sandbox.is_active

    async def run(
        self,
        command: str,
        hosts: Sequence[str] = (),
        on_refusal: OnRefusal | None = None,
        network: ProxiedNetwork | None = None,
    ) -> Result:
        """Run a command to its end, in `network` or else in one of its own."""
        await self.sandbox.require_backend()
        async with AsyncExitStack() as cleanup:
            if network:
                network.router.on_refusal = on_refusal
            elif self.sandbox.can_filter_hosts:
                network = await self.open_network(hosts, on_refusal)
                cleanup.push_async_callback(network.aclose)
            elif self.further_hosts(hosts) and self.sandbox.is_active and not self.sandbox.network:
                raise ToolError(f"Not run: reaching hosts needs {NEEDS_BUBBLEWRAP}.")
            process = self.start(command, network)
            return await self.result(process, await process.wait(), network)

    async def run_trial(self, command: str, *, in_place: bool = False) -> Result:
        """Run a command that reaches nothing and, unless `in_place`, changes nothing."""
        await self.sandbox.require_backend()
        if not self.sandbox.is_active:
            raise ToolError("Not run: a trial needs the sandbox, which is off.")
        sealed = replace(self, sandbox=replace(self.sandbox, network=False, pass_env=()))
        process = sealed.start(command, None, sealed=True, throwaway=not in_place)
        return await self.result(process, await process.wait(), None)

    async def open_network(
        self, hosts: Sequence[str], on_refusal: OnRefusal | None
    ) -> ProxiedNetwork:
        """A network from which the operator's hosts and `hosts` can be reached."""
        backend, env = self.sandbox.active_backend, self.sandbox.env
        assert backend and backend.new_network
        rules = HostRules(self.sandbox.hosts, hosts)
        router = Router(rules, os.environ if env is None else env, on_refusal)
        return await ProxiedNetwork.open(backend.new_network, router)

    def start(
        self,
        command: str,
        network: ProxiedNetwork | None,
        *,
        sealed: bool = False,
        throwaway: bool = False,
    ) -> Process:
        """Start a command. The sandbox's `require_backend` must have passed."""

        def prepare(cleanup: ExitStack) -> Launch:
            guard = self.guard()
            # No sandbox can keep a link from being replaced, so it is put back afterwards.
            for link, target in () if throwaway else guard.protection.links().items():
                cleanup.callback(guard.restore_link, link, target)
            # In a conversation's own checkout, .git is only a view that the gateway makes anew.
            git = [guard.root / ".git"]
            confinement = Confinement(
                guard.root,
                read_only=[*guard.protection.own_code, *(git if self.shared else ())],
                disposable=() if self.shared else git,
                hidden=guard.protection.paths(),
                network=network.private if network else self.sandbox.network,
                sealed=sealed,
                throwaway=throwaway,
            )
            variables = network.variables if network else {}
            return self.sandbox.launch(command, self.seconds, confinement, variables, cleanup)

        return Process(prepare)

    async def result(
        self, process: Process, ending: Ending, network: ProxiedNetwork | None
    ) -> Result:
        """What `process` has printed since its last result, and `ending`."""
        printed = process.output.take()
        text = await asyncio.to_thread(
            lambda: shorten((self.output_guard or self.guard)(), printed.pieces(), printed.kept)
        )
        text = f"{text}\n[{ending.summary}]" if text else f"[{ending.summary}]"
        return Result(ending.status, text, network.take_refusals() if network else [])
