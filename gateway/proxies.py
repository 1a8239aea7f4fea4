"""Which proxy the process's environment names for an address."""

from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

_AS_HTTP = {"wss": "https", "ws": "http"}


def proxy_for(url: str) -> str | None:
    """The proxy that `HTTPS_PROXY` or `HTTP_PROXY` names, unless `NO_PROXY` lists the host.

    aiohttp's `trust_env` would look in a thread on every request, and skips WebSockets.
    """
    address = urlsplit(url)
    proxy = getproxies().get(_AS_HTTP.get(address.scheme, address.scheme), "").strip()
    if not proxy or proxy_bypass(address.netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
