"""Tells from a repository's settings which forge it is on, and where that forge's API is."""

import re
from typing import Protocol
from urllib.parse import urlsplit

from gateway.team.forges.port import Kind, Site

_URL = re.compile(r"(?P<scheme>\w[\w+.-]*://)(?:(?P<login>[^/]*)@)?(?P<host>[^/]*)(?P<path>.*)")
_SCP = re.compile(r"(?:[^/@]*@)?(?P<host>[^/:]+):(?P<path>.*)")
_API_PATHS: dict[Kind, str] = {"github": "/api/v3", "gitlab": "/api/v4", "gitea": "/api/v1"}
_PUBLIC_HOSTS: dict[str, Kind] = {
    "github.com": "github",
    "gitlab.com": "gitlab",
    "gitea.com": "gitea",
    "codeberg.org": "gitea",
}
_FIRST_LABELS: dict[str, Kind] = {"gitlab": "gitlab", "gitea": "gitea", "forgejo": "gitea"}
# Other names of the public forges, mostly for SSH on port 443.
_ALIASES = {
    "ssh.github.com": "github.com",
    "www.github.com": "github.com",
    "altssh.gitlab.com": "gitlab.com",
}


class Location(Protocol):
    """The keys of the `[repository]` table that say where the repository is."""

    @property
    def url(self) -> str: ...
    @property
    def forge(self) -> Kind | None: ...
    @property
    def api_url(self) -> str | None: ...
    @property
    def github(self) -> str | None: ...


def url_parts(url: str) -> re.Match[str] | None:
    """Split a URL, or `user@host:path`, which has no scheme. None for a local path."""
    return _URL.fullmatch(url) or _SCP.fullmatch(url)


def host_of(url: str) -> str:
    """The host in lower case, without its port; empty for a local path."""
    parts = url_parts(url)
    return re.sub(r":\d*$", "", parts["host"]).lower() if parts else ""


def is_on(url: str, api_url: str) -> bool:
    """Whether the git `url` is on the host that `api_url` serves."""
    host, api_host = host_of(url), host_of(api_url)
    return _ALIASES.get(host, host) in (api_host, api_host.removeprefix("api."))


def locate(settings: Location) -> Site | None:
    """The repository's site, or None if the settings do not say which forge it is on."""
    url, api_url = settings.url.strip(), (settings.api_url or "").strip().rstrip("/")
    if not (kind := settings.forge or _guess_kind(url, api_url, bool(settings.github))):
        return None
    parts = url_parts(url)
    path = parts["path"].strip("/").removesuffix(".git") if parts else ""
    if api_url:
        if kind != "github" and not api_url.endswith(_API_PATHS[kind]):
            api_url += _API_PATHS[kind]
    elif kind == "github" and settings.github and not (settings.forge and host_of(url)):
        api_url = "https://api.github.com"  # `url` is a mirror, a path or an SSH alias
    elif parts and host_of(url):
        api_url = _usual_api_url(kind, parts, path)
    else:
        return None
    # A forge may be served under a path, which is then no part of the project's name.
    prefix = urlsplit(api_url).path.removesuffix(_API_PATHS[kind]).strip("/")
    project = settings.github or path.removeprefix(f"{prefix}/")
    is_named = project.count("/") == 1 or (kind == "gitlab" and "/" in project)
    is_there = settings.github or settings.forge or is_on(url, api_url)
    return Site(kind, api_url, project) if is_named and is_there else None


def _guess_kind(url: str, api_url: str, has_github_name: bool) -> Kind | None:
    if api_url:
        return next((kind for kind, end in _API_PATHS.items() if api_url.endswith(end)), "github")
    if has_github_name:
        return "github"
    host = _ALIASES.get(host_of(url), host_of(url))
    return _PUBLIC_HOSTS.get(host) or _FIRST_LABELS.get(host.partition(".")[0])


def _usual_api_url(kind: Kind, parts: re.Match[str], path: str) -> str:
    host = _ALIASES.get(host_of(parts[0]), host_of(parts[0]))
    if kind == "github" and (host == "github.com" or host.endswith(".ghe.com")):
        return f"https://api.{host}"
    scheme = parts.groupdict().get("scheme", "").lower()
    if scheme not in ("http://", "https://"):
        return f"https://{host}{_API_PATHS[kind]}"
    prefix = "".join(f"/{name}" for name in path.split("/")[:-2]) if kind == "gitea" else ""
    return f"{scheme}{parts['host'].lower()}{prefix}{_API_PATHS[kind]}"
