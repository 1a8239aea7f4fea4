"""The tables of `gateway.toml`. They are validated with the file's folder as context."""

import os
import re
import shutil
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    ValidationInfo,
    model_validator,
)

from gateway.app.config.ids import AnyCase, ModeId, ModelId, People, room
from gateway.chat.policy import Approvals, ChatLimits, Duration, Place, Table
from gateway.models.options import Api, Effort
from gateway.team.settings import Budget, Repository
from gateway.tools.network.hosts import Host
from gateway.tools.sandbox.sandbox import Mode, Sandbox
from gateway.tools.sandbox.selection import Preference
from gateway.tools.tool import Category

_LONG_SPANS = ("remind_after", "expire_after", "keep_for", "idle_after")


def _beside_file(path: str | Path, info: ValidationInfo) -> Path:
    return Path(os.path.abspath(Path(info.context or "", os.path.expanduser(path))))


def _program(name: str, info: ValidationInfo) -> str:
    """A bare name is left to be found on PATH."""
    return str(_beside_file(name, info)) if "/" in name else name


def _on_the_path(name: str) -> str:
    """Playwright does not look there itself."""
    return shutil.which(name) or name


def _with_units(table: Any) -> Any:
    """`keep_for = 30` is likelier to mean days than seconds, so it is not guessed."""
    for key in _LONG_SPANS:
        if isinstance(table, dict) and isinstance(number := table.get(key), int | float):
            raise ValueError(f'{key} needs a unit, like "{number}h" or "{number}d"')
    return table


def _not_months(span: Any) -> Any:
    """Read as minutes, "6M" would remove nearly every conversation."""
    if isinstance(span, str) and re.fullmatch(r"[\d.\s]+M\s*", span):
        raise ValueError('there is no unit for months; write days, like "180d", or m for minutes')
    return span


def _once_each(table: Any) -> Any:
    """Of two keys that differ only in case, one would be lost."""
    keys = [key.strip().lower() for key in table] if isinstance(table, dict) else []
    if twice := [key for key in keys if keys.count(key) > 1]:
        raise ValueError(f"{twice[0]} is there twice, spelt in two ways")
    return table


def _notifying_a_room(rules: Approvals) -> Approvals:
    return rules.model_copy(update={"notify": room(rules.notify)}) if rules.notify else rules


def _located(repository: Repository, info: ValidationInfo) -> Repository:
    if not (url := repository.url.strip()):
        return repository
    remote = re.match(r"[^/]+:", url)  # git's own rule: a colon before any slash
    return repository.model_copy(update={"url": url if remote else str(_beside_file(url, info))})


WithUnits = BeforeValidator(_with_units)
OnceEach = BeforeValidator(_once_each)

Names = tuple[Annotated[str, AfterValidator(str.strip)], ...]
Count = Annotated[int, Field(ge=1)]
Program = Annotated[str, AfterValidator(_program)]
Policy = Annotated[Literal["allow", "ask", "deny"], AnyCase]
ApprovalsTable = Annotated[Approvals, WithUnits, AfterValidator(_notifying_a_room)]
RepositoryTable = Annotated[Repository, WithUnits, AfterValidator(_located)]


class ModeTable(Table):
    """A new mode, or what differs in a built-in one."""

    name: str | None = None
    description: str | None = None
    instructions: str | None = None
    model: ModelId | None = None
    transitions_to: ModeId | None = None
    available_tools: Names | None = None


class ModelOptionsTable(Table):
    """One model's settings."""

    reasoning_effort: Annotated[Effort, AnyCase] | None = None
    max_output_tokens: Count | None = None
    context_window: Count | None = None
    api: Annotated[Api, AnyCase] | None = None

    @model_validator(mode="after")
    def _room_for_a_prompt(self) -> Self:
        if self.context_window and self.context_window < 1024:
            raise ValueError("context_window is too small; write the tokens in full, like 32768")
        if self.context_window and (self.max_output_tokens or 0) >= self.context_window:
            raise ValueError("max_output_tokens must be less than context_window")
        return self


class PermissionsTable(Table):
    """Whether tools run, ask or are refused."""

    tools: dict[str, Policy] = Field(default_factory=dict)
    categories: Annotated[dict[Annotated[Category, AnyCase], Policy], OnceEach] = Field(
        default_factory=dict
    )


class SubagentTable(Table):
    """A new subagent, or what differs in a built-in one."""

    name: str | None = None
    description: str | None = None
    instructions: str | None = None
    model: ModelId | None = None
    workspace_tools: Names | None = None
    tools: Names | None = None
    max_steps: Count | None = None
    forked: bool = False
    enabled: bool = True


class McpTable(Table):
    """One MCP server: a program or a URL."""

    command: Program | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = Field(default_factory=dict, repr=False)
    pass_env: Names = ()
    url: str | None = Field(default=None, repr=False)
    headers: dict[str, str] = Field(default_factory=dict, repr=False)
    token_env: str | None = None
    timeout: Duration = timedelta(minutes=2)
    plan_tools: Names = ()

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("needs either command or url")
        if self.url and not self.url.startswith(("http://", "https://")):
            raise ValueError("url must start with http:// or https://")
        foreign = {"args", "env", "pass_env"} if self.url else {"headers", "token_env"}
        if stray := sorted(foreign & self.model_fields_set):
            raise ValueError(f"{stray[0]} does not go with {'url' if self.url else 'command'}")
        return self


class MemoryTable(Table):
    """How much history a prompt holds, and who condenses the rest."""

    observational: bool = True
    last_messages: Count | None = None
    observer_model: ModelId | None = None
    reflector_model: ModelId | None = None
    observation_threshold: Count = 30_000
    reflection_threshold: Count = 40_000


class BrowserTable(Table):
    """The agent's browser."""

    enabled: bool = False
    allowed_hosts: Names = ()
    executable: Annotated[Program, AfterValidator(_on_the_path)] | None = None


def _enough_memory(size: int) -> int:
    if size < 16 * 10**6:
        raise ValueError('is too little for any command; write a size such as "2GB"')
    return int(size)  # `marshal`, which takes it to a command's supervisor, refuses a ByteSize


class SandboxTable(Table):
    """How commands are confined."""

    mode: Annotated[Mode, AnyCase] = "auto"
    network: bool = False
    pass_env: Names = ()
    read_only: tuple[Annotated[Path, AfterValidator(_beside_file)], ...] = ()
    timeout: Duration = timedelta(minutes=10)
    hosts: tuple[Host, ...] = ()
    backend: Annotated[Preference, AnyCase] = "auto"
    memory: Annotated[ByteSize, AfterValidator(_enough_memory)] | None = None
    processes: Count = 1024

    def build(self, env: Mapping[str, str]) -> Sandbox:
        """The sandbox, which takes the values of `pass_env` from `env`."""
        return Sandbox(**{name: value for name, value in self if name != "timeout"}, env=env)


class LimitsTable(ChatLimits):
    """The chat's limits, and those on runs and requests."""

    steps_per_run: Count = 200
    concurrent_runs: Count = 64
    model_outage: Duration = timedelta(minutes=15)
    shutdown_grace: Duration = timedelta(seconds=25)
    webhook_bytes: Count = 2 * 2**20


class RetentionTable(Table):
    """How long an unused conversation is kept."""

    keep_for: Annotated[Duration, BeforeValidator(_not_months)] | None = None


class PlaceTable(Place):
    """What differs in one channel or group."""

    allowed_users: People | None = None
    approvers: People | None = None
    mode: ModeId | None = None
    model: ModelId | None = None
    approvals: ApprovalsTable | None = None
    instructions: str | None = None
    budget: Budget | None = None
    repository: RepositoryTable | None = None
