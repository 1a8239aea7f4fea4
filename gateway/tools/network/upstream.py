"""The proxy that the gateway itself must use, as `HTTPS_PROXY` and `NO_PROXY` describe it."""

from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network
from typing import Self
from urllib.parse import unquote, urlsplit

from gateway.masking import keep_secret
from gateway.tools.network.hosts import Endpoint, HostPattern


@dataclass(frozen=True)
class UpstreamProxy:
    """An HTTP proxy between the gateway and the internet."""

    endpoint: Endpoint
    uses_tls: bool
    authorization: str | None = field(repr=False)  # the value of `Proxy-Authorization`

    @classmethod
    def named_by(cls, env: Mapping[str, str], variable: str) -> Self | None:
        """The proxy in a variable, if it is set. A `ValueError` never quotes its value."""
        if not (url := _setting(env, variable)):
            return None
        with suppress(ValueError):
            parts = urlsplit(url := url if "://" in url else f"http://{url}")
            login = _basic(parts.username, parts.password)
            return cls(Endpoint.in_url(url), parts.scheme == "https", login)
        raise ValueError(f"the gateway's {variable} is not an http:// or https:// address")

    @property
    def url(self) -> str:
        """Its address, without the credentials."""
        return f"{'https' if self.uses_tls else 'http'}://{self.endpoint}"

    @property
    def headers(self) -> dict[str, str]:
        """What each request to it must carry."""
        return {"Proxy-Authorization": self.authorization} if self.authorization else {}


def is_exempt(env: Mapping[str, str], endpoint: Endpoint) -> bool:
    """Whether `NO_PROXY` covers an endpoint: by `*`, a domain, an address or a range."""
    entries = _setting(env, "NO_PROXY").replace(",", " ").split()
    return any(_exempts(entry, endpoint) for entry in entries)


def _exempts(entry: str, endpoint: Endpoint) -> bool:
    with suppress(ValueError):
        return ip_address(endpoint.host) in ip_network(entry, strict=False)
    with suppress(ValueError):
        domain = HostPattern.parse(entry.lstrip("*."))
        below = HostPattern(domain.host, domain.port, is_wildcard=True)
        return domain.covers(endpoint) or below.covers(endpoint)
    return entry == "*"


def _setting(env: Mapping[str, str], variable: str) -> str:
    """The lower case spelling comes first, as it does for curl and Python."""
    return (env.get(variable.lower()) or env.get(variable, "")).strip()


def _basic(user: str | None, password: str | None) -> str | None:
    if not (user or password):
        return None
    token = b64encode(f"{unquote(user or '')}:{unquote(password or '')}".encode()).decode()
    for secret in (token, password, unquote(password or "")):
        keep_secret(secret)
    return f"Basic {token}"
