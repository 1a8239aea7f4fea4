"""Builds the adapter for a repository from its settings."""

from collections.abc import Mapping
from typing import Protocol

from gateway.team.forges.address import Location, is_on, locate
from gateway.team.forges.api import Credentials, Token
from gateway.team.forges.gitea import Gitea
from gateway.team.forges.github import GitHub
from gateway.team.forges.github_app import App
from gateway.team.forges.gitlab import GitLab
from gateway.team.forges.port import Forge, Site


class Settings(Location, Protocol):
    """The keys of the `[repository]` table that concern its forge."""

    @property
    def token_env(self) -> str | None: ...
    @property
    def app_id(self) -> int | str | None: ...
    @property
    def app_key_env(self) -> str: ...


class NoForge(Exception):
    """The repository has no forge that the gateway can use. The text names the missing setting."""


def connect(settings: Settings, env: Mapping[str, str]) -> Forge:
    """The repository's forge. This does no I/O; keep the result, which caches answers and tokens.

    Raises:
        NoForge: the settings name no forge, or its token is not set.
    """
    if not (site := locate(settings)):
        raise NoForge(
            "repository.url names no repository on a known forge. Set repository.forge, "
            "and api_url too if the API is on another host."
        )
    credentials = _credentials(settings, site, env)
    serves_git = is_on(settings.url.strip(), site.api_url)
    match site.kind:
        case "github":
            return GitHub(site, credentials, serves_git)
        case "gitlab":
            return GitLab(site, credentials, serves_git)
        case "gitea":
            return Gitea(site, credentials, serves_git)


def _credentials(settings: Settings, site: Site, env: Mapping[str, str]) -> Credentials:
    def read(name: str) -> str:
        if not (value := env.get(name, "").strip()):
            raise NoForge(f"{name} is not set.")
        return value

    if settings.app_id:
        if site.kind != "github":
            raise NoForge(f"repository.app_id is for GitHub, and this is {site.name}.")
        key_env = settings.app_key_env
        return App(site, str(settings.app_id).strip(), read(key_env), key_env)
    name = settings.token_env or f"{site.kind.upper()}_TOKEN"
    if settings.api_url and not (settings.forge or settings.token_env or env.get(name)):
        name = "GITHUB_TOKEN"  # `api_url` by itself says where that token is to go
    return Token(read(name), name)
