"""A private network whose only way out is the filtering proxy."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Self

from gateway.tools.network.proxy import Proxy, proxy_variables, sandbox_ports
from gateway.tools.network.routing import Refusal, Router
from gateway.tools.sandbox.private_network import PrivateNetwork
from gateway.tools.tool import ToolError


@dataclass(frozen=True)
class ProxiedNetwork:
    """One command has one, or a thread's servers and its commands share one."""

    private: PrivateNetwork
    router: Router
    _cleanup: AsyncExitStack

    @classmethod
    async def open(cls, new_network: Callable[[], PrivateNetwork], router: Router) -> Self:
        """Make the network, and start the proxy in it."""
        try:
            async with AsyncExitStack() as cleanup:
                private = await _make(new_network)
                cleanup.push_async_callback(asyncio.to_thread, private.close)
                proxy = await cleanup.enter_async_context(Proxy(router))
                for port in sandbox_ports(router.rules):
                    listener = await private.new_socket()
                    listener.bind(("127.0.0.1", port))
                    await proxy.serve(listener)
                return cls(private, router, cleanup.pop_all())
        except OSError as error:
            raise ToolError(f"Not run: the sandbox's network did not start ({error}).") from None

    @property
    def variables(self) -> dict[str, str]:
        """The environment that sends a command's connections to the proxy."""
        return proxy_variables(self.router.rules)

    def server_ports(self) -> set[int]:
        """The ports that commands are listening on."""
        return self.private.ports() - set(sandbox_ports(self.router.rules))

    def take_refusals(self) -> list[Refusal]:
        """The connections that were refused since the last call."""
        taken, self.router.refusals = self.router.refusals, []
        return taken

    async def aclose(self) -> None:
        """Stop the proxy, and let go of the network."""
        await self._cleanup.aclose()


async def _make(new_network: Callable[[], PrivateNetwork]) -> PrivateNetwork:
    making = asyncio.create_task(asyncio.to_thread(new_network))
    try:
        return await asyncio.shield(making)
    except asyncio.CancelledError:  # a thread cannot be interrupted, so its result is closed
        await asyncio.to_thread((await making).close)
        raise
