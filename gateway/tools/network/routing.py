"""Decides whether a connection may be made and by which way, and records each refusal."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

from gateway.facts import Fact
from gateway.tools.network.hosts import Endpoint, HostRules, is_public
from gateway.tools.network.upstream import UpstreamProxy, is_exempt
from gateway.tools.tool import CallContext, ToolError

MAX_REFUSALS = 200  # of different endpoints, so that a port scan cannot fill the audit trail
PRIVATE = "a private address, which only the operator can list, in the sandbox's `hosts`"


@dataclass(frozen=True)
class Refusal:
    """A connection that the rules did not allow."""

    endpoint: Endpoint
    reason: Literal["unlisted", "private"]

    def __str__(self) -> str:
        if self.reason == "private":
            return f"{self.endpoint} is {PRIVATE}"
        return f"{self.endpoint} is not among the allowed hosts"


OnRefusal: TypeAlias = Callable[[Refusal], Awaitable[None]]


@dataclass(frozen=True, kw_only=True)
class ConnectionRefused(Fact):
    """A refusal, as the audit trail keeps it. Its name is the host and port."""

    kind = "network"
    reason: str


def refusal_auditor(context: CallContext) -> OnRefusal:
    """Records each refusal under the call of `context`, also once that call has ended."""
    return lambda refusal: context.run.record(
        ConnectionRefused(name=str(refusal.endpoint), outcome="refused", reason=refusal.reason)
    )


class Refused(ToolError):
    """The rules do not allow the connection."""


class Unreachable(ToolError):
    """The rules allow the connection, but it could not be made."""


@dataclass(frozen=True)
class Route:
    """The way to an endpoint: through `upstream` if there is one, else to one of `addresses`."""

    endpoint: Endpoint
    addresses: tuple[str, ...]
    upstream: UpstreamProxy | None


class Router:
    """Applies host rules. `env` holds the gateway's own proxy settings.

    A name is looked up once, and only after the rules have allowed it. The addresses that were
    judged are the ones to connect to, so a name cannot change its answer in between, and a
    refused name does not even leave as a DNS query.
    """

    def __init__(
        self, rules: HostRules, env: Mapping[str, str], on_refusal: OnRefusal | None = None
    ) -> None:
        self.rules = rules
        self.on_refusal = on_refusal
        self.refusals: list[Refusal] = []
        self._env = env

    async def route(self, endpoint: Endpoint, *, plain_http: bool = False) -> Route:
        """The way to `endpoint`. Raises `Refused` or `Unreachable`."""
        is_trusted = self.rules.allows_private(endpoint)
        if not is_trusted and endpoint.is_plainly_private:
            raise await self._refuse(Refusal(endpoint, "private"))
        if not self.rules.allows(endpoint):
            raise await self._refuse(Refusal(endpoint, "unlisted"))
        addresses = await _resolve(endpoint)
        is_private = not all(map(is_public, addresses))
        if is_private and not is_trusted:
            raise await self._refuse(Refusal(endpoint, "private"))
        upstream = self._upstream(endpoint, plain_http, is_private)
        # Behind a proxy there may be no DNS for public names, and the proxy looks them up.
        if not (addresses or upstream):
            raise Unreachable(f"The host {endpoint.host} was not found.")
        return Route(endpoint, addresses, upstream)

    def _upstream(
        self, endpoint: Endpoint, plain_http: bool, is_private: bool
    ) -> UpstreamProxy | None:
        if is_exempt(self._env, endpoint):
            return None
        try:
            if plain_http:
                own = UpstreamProxy.named_by(self._env, "HTTP_PROXY")
                if own or is_private:
                    return own
            return UpstreamProxy.named_by(self._env, "HTTPS_PROXY")
        except ValueError as error:
            raise Unreachable(f"{endpoint} cannot be reached: {error}.") from None

    async def _refuse(self, refusal: Refusal) -> Refused:
        if refusal not in self.refusals and len(self.refusals) < MAX_REFUSALS:
            self.refusals.append(refusal)
            if self.on_refusal:
                # A command that exits at once must not cancel the record of what it tried.
                await asyncio.shield(self.on_refusal(refusal))
        return Refused(f"{refusal}.")


async def _resolve(endpoint: Endpoint) -> tuple[str, ...]:
    try:
        found = await asyncio.to_thread(
            socket.getaddrinfo, endpoint.host, endpoint.port, type=socket.SOCK_STREAM
        )
    except OSError:
        return ()
    return tuple(dict.fromkeys(str(entry[4][0]) for entry in found))
