"""The `[budget]` and `[repository]` tables of `gateway.toml`."""

import re
from datetime import timedelta
from typing import Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator, Field, field_validator

from gateway.chat.policy import Duration, Table

_URL = re.compile(r"(?P<scheme>\w[\w+.-]*://)(?:(?P<login>[^/]*)@)?(?P<host>[^/]*)(?P<path>.*)")
_SCP = re.compile(r"(?:[^/@]*@)?(?P<host>[^/:]+):(?P<path>.*)")


def known_zone(name: str) -> str:
    try:
        return ZoneInfo(name.strip()).key
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f'{name!r} is no time zone; write it like "Europe/Paris"') from None


class Budget(Table):
    """What one place may spend in a day, which begins at midnight in `timezone`."""

    tokens_per_day: int | None = Field(default=None, ge=1)
    usd_per_day: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    timezone: Annotated[str, AfterValidator(known_zone)] = "UTC"

    @property
    def is_capped(self) -> bool:
        return bool(self.tokens_per_day or self.usd_per_day)

    def overridden_by(self, other: "Budget | None") -> "Budget":
        return self.model_copy(update=other.model_dump(exclude_unset=True)) if other else self


class Repository(Table):
    """The git repository in which each conversation gets a checkout and a branch."""

    url: str = Field(default="", repr=False)  # or a path; empty for no repository
    branch: str | None = None  # to start from; the repository's default branch if unset
    token_env: str = "GITHUB_TOKEN"
    api_url: str = "https://api.github.com"
    github: str | None = None  # "owner/name", for when `url` does not say
    idle_after: Duration = timedelta(days=7)

    @field_validator("github")
    @classmethod
    def _owner_and_name(cls, name: str) -> str:
        if not re.fullmatch(r"[\w.-]+/[\w.-]+", name.strip()):
            raise ValueError(f'{name!r} must be "owner/name"')
        return name.strip()

    def overridden_by(self, other: "Repository | None") -> "Repository":
        if other is None:
            return self
        changes, left_behind = other.model_dump(exclude_unset=True), set()
        if (url := changes.get("url", self.url)) != self.url:
            left_behind.add("github")  # it names the other repository
            if self.url and host_of(url) != host_of(self.url):
                left_behind.add("token_env")
        inherited = self.model_dump(exclude_unset=True, exclude=left_behind)
        return Repository.model_construct(**inherited | changes)


def url_parts(url: str) -> re.Match[str] | None:
    """Of a URL, or of `user@host:path`, which has no scheme. None for a local path."""
    return _URL.fullmatch(url) or _SCP.fullmatch(url)


def host_of(url: str) -> str:
    parts = url_parts(url)
    return parts["host"].partition(":")[0].lower() if parts else ""
