"""Host names and the rules on which of them may be reached. Nothing here does I/O."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Annotated, Self
from urllib.parse import urlsplit

import idna
from pydantic import AfterValidator

_ENTRY = re.compile(
    r"(?:https?://)?(?P<wildcard>\*\.)?(?P<name>\[.+\]|[^:/@]+)(?::(?P<port>[0-9]{1,5}))?/?",
    re.IGNORECASE,
)
_NAME = re.compile(r"[a-z0-9_-]{1,63}(?:\.[a-z0-9_-]{1,63})*")
_LONGEST_NAME = 253
_WEB_PORTS = {"http": 80, "https": 443}
_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")
# Names under these are never public (RFC 6761, 6762 and 8375, and ICANN's reservation).
_PRIVATE_DOMAINS = (".localhost", ".local", ".home.arpa", ".internal")


@dataclass(frozen=True)
class Endpoint:
    """Where a connection leads. `host` is lower case ASCII, with no brackets and no final dot."""

    host: str
    port: int

    @classmethod
    def of(cls, host: str, port: int) -> Self:
        """From a host as a client wrote it. Raises `ValueError` if it is not a name or address."""
        if not 0 < port < 65536:
            raise ValueError(f"{port} is not a port")
        return cls(_canonical(host), port)

    @classmethod
    def in_url(cls, url: str) -> Self:
        """Where an http or https URL leads. Raises `ValueError` for any other."""
        parts = urlsplit(url)
        if parts.scheme not in _WEB_PORTS or not parts.hostname:
            raise ValueError("only http:// and https:// addresses can be opened")
        return cls.of(
            parts.hostname, _WEB_PORTS[parts.scheme] if parts.port is None else parts.port
        )

    def as_entry(self) -> str:
        """As people would write it in a host list: with no port if that is the web's own."""
        return _bracketed(self.host) if self.port in _WEB_PORTS.values() else str(self)

    @property
    def is_loopback(self) -> bool:
        """Whether it is written as this machine. No name is looked up."""
        address = _address(self.host)
        return address.is_loopback if address else self.host == "localhost"

    @property
    def is_plainly_private(self) -> bool:
        """Whether its spelling alone shows that it is not on the public internet."""
        if _address(self.host):
            return not is_public(self.host)
        return "." not in self.host or self.host.endswith(_PRIVATE_DOMAINS)

    def __str__(self) -> str:
        return f"{_bracketed(self.host)}:{self.port}"


@dataclass(frozen=True)
class HostPattern:
    """One entry of a host list: `host`, `host:port`, or `*.domain` for the names below it."""

    host: str
    port: int | None = None  # None for every port
    is_wildcard: bool = False

    @classmethod
    def parse(cls, entry: str) -> Self:
        """Raises `ValueError` with the forms that are accepted."""
        text = entry.strip()
        if _address(text):
            return cls(_canonical(text))
        with suppress(ValueError):
            if parts := _ENTRY.fullmatch(text):
                port = int(parts["port"]) if parts["port"] else None
                host = Endpoint.of(parts["name"], 1 if port is None else port).host
                if not (parts["wildcard"] and _address(host)):
                    return cls(host, port, bool(parts["wildcard"]))
        raise ValueError(
            f'{entry!r} is not a host; write "example.com", "*.example.com" or "example.com:8443"'
        )

    def covers(self, other: "HostPattern | Endpoint") -> bool:
        """Whether all that `other` stands for is matched by this entry."""
        if self.port not in (None, other.port):
            return False
        other_is_wildcard = isinstance(other, HostPattern) and other.is_wildcard
        if self.host == other.host:
            return self.is_wildcard == other_is_wildcard
        is_below = other.host.endswith(f".{self.host}") and not _address(other.host)
        return self.is_wildcard and is_below

    def __str__(self) -> str:
        port = f":{self.port}" if self.port else ""
        return f"{'*.' * self.is_wildcard}{_bracketed(self.host)}{port}"


# An entry of a host list in a setting or a tool's arguments, checked and in its usual spelling.
Host = Annotated[str, AfterValidator(lambda entry: str(HostPattern.parse(entry)))]


class HostRules:
    """What one command, page or fetch may reach.

    `listed` are the operator's hosts and `approved` those that a card named. With `any_public`,
    every public host may be reached too. Raises `ValueError` for an entry that is not a host.
    """

    def __init__(
        self, listed: Iterable[str] = (), approved: Iterable[str] = (), *, any_public: bool = False
    ) -> None:
        self._listed = tuple(map(HostPattern.parse, listed))
        self.patterns = (*self._listed, *map(HostPattern.parse, approved))
        self._any_public = any_public

    @property
    def further(self) -> list[str]:
        """The approved hosts that the operator's list does not cover."""
        return [
            str(pattern)
            for pattern in dict.fromkeys(self.patterns)
            if not any(listed.covers(pattern) for listed in self._listed)
        ]

    def allows(self, endpoint: Endpoint) -> bool:
        """Whether `endpoint` may be reached, provided that its address is public."""
        return self._any_public or any(pattern.covers(endpoint) for pattern in self.patterns)

    def allows_private(self, endpoint: Endpoint) -> bool:
        """Whether the operator named `endpoint` in full.

        A wildcard is not enough: under many domains, strangers choose what a name resolves to.
        """
        return any(one.covers(endpoint) and not one.is_wildcard for one in self._listed)


def is_public(address: str) -> bool:
    """Whether an IP address is on the public internet, in whichever form IPv6 wraps it."""
    ip = ip_address(address)
    if isinstance(ip, IPv6Address):
        inner = IPv4Address(ip.packed[-4:]) if ip in _NAT64 else ip.ipv4_mapped or ip.sixtofour
        if inner is None and ip not in _GLOBAL_UNICAST:
            return False
        ip = inner or ip
    return ip.is_global and not ip.is_multicast


def _bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def _canonical(host: str) -> str:
    if address := _address(host.removeprefix("[").removesuffix("]")):
        return str(address)
    name = host.lower() if host.isascii() else idna.encode(host, uts46=True).decode()
    name = name.removesuffix(".")
    if len(name) > _LONGEST_NAME or not _NAME.fullmatch(name):
        raise ValueError(f"{host!r} is not a host name")
    return name


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return None if "%" in host else ip_address(host)  # after a %, IPv6 takes any text
    except ValueError:
        return None
