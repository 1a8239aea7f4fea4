"""The `propose_setup` tool."""

from typing import Annotated

from pydantic import AfterValidator

from gateway.controller.tool_context import ToolContext
from gateway.team.setup.checkout import SetupChanged, prepared_checkout_of
from gateway.team.setup.recipes import Recipe
from gateway.tools.network.hosts import Endpoint, Host, HostPattern, HostRules
from gateway.tools.network.routing import PRIVATE
from gateway.tools.sandbox.sandbox import Sandbox
from gateway.tools.tool import Arguments, Block, CallContext, Display, Preview, ToolError, as_tool
from gateway.tools.workspace.runner import NEEDS_BUBBLEWRAP

MAX_CHARACTERS = 4000  # of a whole proposal, which people must be able to read


def _command(text: str) -> str:
    if "\0" in text:
        raise ValueError("a command cannot hold a NUL character")
    return text.strip()


Command = Annotated[str, AfterValidator(_command)]


async def propose_setup(
    setup: Command, checks: list[Command], context: ToolContext, hosts: tuple[Host, ...] = ()
) -> str:
    """Ask to keep this repository's set-up, for all threads here. `setup` is a shell command that
    installs its dependencies, in the project or HOME; it runs on the default branch and is cached.
    `checks` are its test and lint commands, with any build step; they run offline before
    publishing. `hosts` are all that `setup` downloads from.
    """
    checkout, recipe = prepared_checkout_of(context), _recipe(setup, checks, hosts)
    async with context.lease.change() as change:
        checkout.recipes.approve(change.tx, recipe)
        by = change.run.input.author_id
        change.record(
            SetupChanged(by=by, call_id=context.tool_call_id, outcome="approved", command=setup)
        )
    await checkout.recipes.current()
    return "Approved. Set-up runs by itself before your next command." if setup else "Approved."


async def _preview(arguments: Arguments, context: CallContext) -> Preview:
    checkout, recipe = prepared_checkout_of(context), _recipe(**arguments)
    await checkout.sandbox.require_backend()
    _refuse_unreachable(recipe.hosts, checkout.sandbox)
    cautions = ["It is kept for every thread here, until an approver sends /setup drop."]
    await checkout.recipes.current()
    if checkout.recipes.is_proposed:
        cautions.append("It replaces the set-up that was approved before.")
    if checkout.paths.remote.table.checks is not None:
        cautions.append("The operator's checks apply in place of these.")
    if not checkout.sandbox.is_active:
        cautions.append("No sandbox: set-up can do all that the gateway's user can.")
    elif checkout.sandbox.network:
        cautions.append("The sandbox's network is open, so set-up can reach every host.")
    parts = (
        Block(recipe.setup, "Set-up", "sh"),
        Block("\n".join(recipe.checks), "Checks", "sh"),
        Block("\n".join(recipe.hosts), "Set-up alone may also reach"),
    )
    blocks = tuple(block for block in parts if block.text)
    return Preview(Display("Use this set-up?", blocks, tuple(cautions), summary="A set-up"))


PROPOSE_SETUP = as_tool(
    propose_setup, category="other", while_planning=True, always_asks=True, preview=_preview
)


def _recipe(setup: str, checks: list[str], hosts: tuple[str, ...]) -> Recipe:
    recipe = Recipe(
        setup=setup, checks=tuple(filter(None, checks)), hosts=tuple(dict.fromkeys(hosts))
    )
    if not (recipe.setup or recipe.checks):
        raise ToolError("Give a set-up command, checks, or both.")
    if len("\n".join((setup, *checks, *hosts))) > MAX_CHARACTERS:
        raise ToolError(f"A proposal holds at most {MAX_CHARACTERS} characters.")
    return recipe


def _refuse_unreachable(hosts: tuple[str, ...], sandbox: Sandbox) -> None:
    """Spare people a card whose approval would open nothing."""
    if not sandbox.is_active or sandbox.network:
        return
    if hosts and not sandbox.can_filter_hosts:
        raise ToolError(f"Not proposed: reaching hosts needs {NEEDS_BUBBLEWRAP}.")
    for host in map(HostPattern.parse, HostRules(sandbox.hosts, hosts).further):
        if not host.is_wildcard and Endpoint(host.host, 0).is_plainly_private:
            raise ToolError(f"{host} is {PRIVATE}.")
