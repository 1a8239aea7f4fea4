"""The `[budget]` and `[repository]` tables of `gateway.toml`."""

import re
from datetime import timedelta
from typing import Annotated, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator, Field, field_validator

from gateway.chat.policy import Duration, Table
from gateway.team.forges.address import host_of

Command = Annotated[str, AfterValidator(lambda text: text.replace("\r\n", "\n").strip())]


def known_zone(name: str) -> str:
    """The time zone's own name. Raises `ValueError` if there is no such zone."""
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
        """Whether it limits anything."""
        return bool(self.tokens_per_day or self.usd_per_day)

    def overridden_by(self, other: "Budget | None") -> "Budget":
        """This table under a place's, key by key."""
        return self.model_copy(update=other.model_dump(exclude_unset=True)) if other else self


class GeneralBudget(Budget):
    """The top-level table, which can also cap what all places spend together."""

    total_tokens_per_day: int | None = Field(default=None, ge=1)
    total_usd_per_day: float | None = Field(default=None, gt=0, allow_inf_nan=False)

    @property
    def total(self) -> Budget:
        """The caps on the sum."""
        tokens, usd = self.total_tokens_per_day, self.total_usd_per_day
        return Budget(tokens_per_day=tokens, usd_per_day=usd, timezone=self.timezone)


class Repository(Table):
    """The git repository in which each conversation gets a checkout and a branch."""

    url: str = Field(default="", repr=False)  # or a path; empty for no repository
    branch: str | None = None  # to start from; the repository's default branch if unset
    setup: Command | None = None  # prepares a checkout; the agent proposes one if unset
    setup_env: tuple[str, ...] = ()  # variables that only `setup` is given
    checks: tuple[Command, ...] | None = None  # its tests and linters; proposed if unset
    forge: Literal["github", "gitlab", "gitea"] | None = None  # taken from `url` if unset
    token_env: str | None = None  # the forge's usual variable if unset
    api_url: str | None = None  # the forge's usual address if unset
    github: str | None = None  # "owner/name", for when `url` does not say
    app_id: int | str | None = None  # to sign in as a GitHub App
    app_key_env: str = "GITHUB_APP_KEY"  # holds that App's private key
    poll_every: Duration = timedelta(minutes=1)
    idle_after: Duration = timedelta(days=7)

    @field_validator("forge", mode="before")
    @classmethod
    def _in_any_spelling(cls, name: object) -> object:
        return name.strip().lower().replace("forgejo", "gitea") if isinstance(name, str) else name

    @field_validator("checks", "setup_env", mode="before")
    @classmethod
    def _one_or_many(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value

    @field_validator("checks")
    @classmethod
    def _without_blanks(cls, checks: tuple[str, ...] | None) -> tuple[str, ...] | None:
        """An empty command would count as a check that passed."""
        return checks and tuple(filter(None, checks))

    @field_validator("github")
    @classmethod
    def _owner_and_name(cls, name: str) -> str:
        if not re.fullmatch(r"[\w.-]+/[\w.-]+", name.strip()):
            raise ValueError(f'{name!r} must be "owner/name"')
        return name.strip()

    def overridden_by(self, other: "Repository | None") -> "Repository":
        """This table under a place's. What describes another repository or host is dropped."""
        if other is None:
            return self
        changes, left_behind = other.model_dump(exclude_unset=True), set()
        if (url := changes.get("url", self.url)) != self.url:
            left_behind.add("github")  # it names the other repository
            if self.url:
                left_behind |= {"setup", "setup_env", "checks"}
            if self.url and host_of(url) != host_of(self.url):
                left_behind |= {"forge", "token_env", "api_url", "app_id", "app_key_env"}
        inherited = self.model_dump(exclude_unset=True, exclude=left_behind)
        return Repository.model_construct(**inherited | changes)
