"""The tools that run commands. Their docstrings are sent with every request, so they are short."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from gateway.tools.grants import for_command
from gateway.tools.network.hosts import Host
from gateway.tools.network.proxy import advice
from gateway.tools.network.routing import refusal_auditor
from gateway.tools.tool import Arguments, Block, CallContext, Display, Output, Reach, Tool, as_tool
from gateway.tools.workspace.runner import Result, Runner
from gateway.tools.workspace.servers import Servers

UNSANDBOXED = "No sandbox: commands run unsandboxed, with all the gateway's access."


class CommandTools:
    """`before_command` is awaited before each command, and its text leads the result."""

    def __init__(
        self,
        runner: Runner,
        servers: Servers,
        before_command: Callable[[CallContext], Awaitable[str]],
        *,
        ask_before_trials: bool,
    ) -> None:
        self._runner, self._servers, self._before_command = runner, servers, before_command
        self._ask_before_trials = ask_before_trials

    def usable(self) -> list[Tool]:
        """Those that can be of use now."""
        execute, trial, watch = self.declared()
        can_try, can_watch = self._runner.sandbox.is_active, self._servers.has_any
        return [execute, *[trial] * can_try, *[watch] * can_watch]

    def declared(self) -> list[Tool]:
        """`execute_command`, `try_command` and `read_process`."""
        execute = as_tool(
            self.execute_command,
            category="execute",
            covered_as="sandboxed commands" if self._runner.is_contained() else None,
            display=self._display,
            reach=self._reach,
        )
        trial = as_tool(
            self.try_command,
            category="execute",
            read_only=True,
            unasked=not self._ask_before_trials,
            ruled_by=execute.name,
            display=self._display_trial,
            reach=lambda arguments: Reach(grants=for_command(arguments["command"], sandboxed=True)),
        )
        return [execute, trial, as_tool(self.read_process, category="read")]

    async def execute_command(
        self,
        command: str,
        context: CallContext,
        hosts: Sequence[Host] = (),
        background: bool = False,
    ) -> Output:
        """Run a shell command. `hosts` asks for network; `background` keeps a server up."""
        further, thread_id = self._runner.further_hosts(hosts), context.thread_id
        if background and further:
            return Output("Not run: a background command cannot have further hosts.", is_error=True)
        await self._runner.sandbox.require_backend()
        notice, remark = await self._before_command(context), ""
        if background:
            hold = partial(self._hold, context)
            result = await self._servers.start(thread_id, command, refusal_auditor(context), hold)
            if self._runner.sandbox.pass_env:
                remark = "[A background command gets none of the operator's variables.]"
        else:
            # A server must not borrow the further hosts that only this command was allowed.
            network = None if further else self._servers.network(thread_id)
            result = await self._runner.run(command, hosts, refusal_auditor(context), network)
            if further and self._servers.is_running(thread_id):
                remark = "[With further hosts, a command cannot reach the background commands.]"
        is_running = background and result.status is None and self._servers.is_running(thread_id)
        return _output(result, notice, remark, is_error=result.status != 0 and not is_running)

    async def try_command(self, command: str, context: CallContext) -> Output:
        """Run a shell command offline on a throw-away copy: git log, tests, a bug."""
        notice = await self._before_command(context)
        result = await self._runner.run_trial(command)
        return _output(result, notice, is_error=result.status != 0)

    async def read_process(self, number: int, context: CallContext, stop: bool = False) -> Output:
        """Read a background command's new output, or `stop` it."""
        return _output(await self._servers.read(context.thread_id, number, stop=stop))

    async def _hold(self, context: CallContext, number: int) -> None:
        lost = (
            f"Background process {number} is gone: the gateway restarted. Start it again if needed."
        )
        await context.run.hold(partial(self._servers.stop, context.thread_id), if_lost=lost)

    def _reach(self, arguments: Arguments) -> Reach:
        if self._runner.further_hosts(arguments["hosts"]):
            return Reach(grants=(), asks=True)  # no rule, plan or grant has named these hosts
        command = arguments["command"]
        grants = for_command(command, sandboxed=self._runner.sandbox.is_active)
        return Reach(self._runner.is_contained(), command, grants)

    def _display(self, arguments: Arguments) -> Display:
        command, blocks = arguments["command"], []
        if further := self._runner.further_hosts(arguments["hosts"]):
            blocks.append(Block("\n".join(further), "It may also reach"))
        question = "Run this command" + " in the background" * arguments["background"]
        cautions = (UNSANDBOXED,) if self._runner.sandbox.mode == "off" else ()
        shown = (Block(command, language="sh"), *blocks)
        return Display(f"{question}?", shown, cautions, summary=command, detail=command)

    def _display_trial(self, arguments: Arguments) -> Display:
        command = arguments["command"]
        question = "Try this command on a throw-away copy?"
        return Display(question, (Block(command, language="sh"),), summary=command, detail=command)


def _output(
    result: Result, notice: str = "", remark: str = "", *, is_error: bool = False
) -> Output:
    parts = (notice, result.text, advice(result.refused), remark)
    return Output("\n".join(filter(None, parts)), is_error)
