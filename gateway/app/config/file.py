"""Reads `gateway.toml`."""

import importlib
import json
import os
import re
import sys
import tomllib
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import AfterValidator, Field, PrivateAttr, ValidationError, field_validator

from gateway.app.config import schema
from gateway.app.config.environment import keep_password, keep_secrets
from gateway.app.config.errors import SettingsError, complaint, read_text, suggestion
from gateway.app.config.ids import ModeId, ModelId, People, room
from gateway.app.config.settings import VARIABLES, Settings
from gateway.chat.policy import Approvals, Table
from gateway.chat.rules import is_one_person
from gateway.masking import keep_credentials, keep_secret, mask
from gateway.models.gateways import URL_VARIABLES
from gateway.models.options import ModelOptions
from gateway.team.settings import Budget, GeneralBudget, Repository
from gateway.team.setup.credentials import credentials

_BUILT_IN_MODES = ("plan", "build")


def _function(path: str) -> str:
    path = "".join(path.split())
    if not re.fullmatch(r"\w[\w.]*:\w+", path) or ".py:" in path:
        raise ValueError(f'{path!r} must be "module:function", like "my_tools:word_count"')
    return path


class Config(Table):
    """The whole file."""

    instructions: str = ""
    skills: str = ""
    fallback_model: ModelId | None = None
    tools: list[Annotated[str, AfterValidator(_function)]] = Field(default_factory=list)
    model_options: Annotated[dict[ModelId, schema.ModelOptionsTable], schema.OnceEach] = Field(
        default_factory=dict
    )
    modes: Annotated[dict[ModeId, schema.ModeTable], schema.OnceEach] = Field(default_factory=dict)
    permissions: schema.PermissionsTable = Field(default_factory=schema.PermissionsTable)
    subagents: dict[str, schema.SubagentTable] = Field(default_factory=dict)
    mcp: dict[str, schema.McpTable] = Field(default_factory=dict)
    memory: schema.MemoryTable = Field(default_factory=schema.MemoryTable)
    browser: schema.BrowserTable = Field(default_factory=schema.BrowserTable)
    sandbox: schema.SandboxTable = Field(default_factory=schema.SandboxTable)
    limits: schema.LimitsTable = Field(default_factory=schema.LimitsTable)
    retention: Annotated[schema.RetentionTable, schema.WithUnits] = Field(
        default_factory=schema.RetentionTable
    )
    approvals: schema.ApprovalsTable = Field(default_factory=Approvals)
    people: dict[str, People] = Field(default_factory=dict)
    budget: GeneralBudget = Field(default_factory=GeneralBudget)
    repository: schema.RepositoryTable = Field(default_factory=Repository)
    places: dict[str, schema.PlaceTable] = Field(default_factory=dict)

    _folder: Path = PrivateAttr(default_factory=Path.cwd)

    @field_validator("model_options")
    @classmethod
    def _known_providers(
        cls, tables: dict[str, schema.ModelOptionsTable]
    ) -> dict[str, schema.ModelOptionsTable]:
        for model_id, table in tables.items():
            if (provider := model_id.partition("/")[0]) not in URL_VARIABLES:
                hint = suggestion(provider, URL_VARIABLES)
                raise ValueError(f"{model_id} names no provider; {hint}")
            if table.api and provider not in ("openai", "azure"):
                raise ValueError(f"api is only for openai/ and azure/ models, not for {model_id}")
        return tables

    @field_validator("people")
    @classmethod
    def _one_owner_each(cls, people: dict[str, People]) -> dict[str, People]:
        owners: dict[str, str] = {}
        for name, accounts in people.items():
            for account in accounts:
                if not is_one_person(account):
                    raise ValueError(f"{account} is not one person's id")
                if owners.setdefault(account, name) != name:
                    raise ValueError(f"{account} is listed for {owners[account]} and for {name}")
        return people

    @field_validator("places")
    @classmethod
    def _rooms(cls, places: dict[str, schema.PlaceTable]) -> dict[str, schema.PlaceTable]:
        found: dict[str, schema.PlaceTable] = {}
        for written, table in places.items():
            if (place := room(written)) in found:
                raise ValueError(f"{place} has two tables; join them")
            if re.search(r"\d:[\d.]+$", place):
                raise ValueError(f"{written!r} must be a whole channel or group, not one thread")
            found[place] = table
        return found

    @property
    def models(self) -> dict[str, str]:
        """Every model that the file names, by its key."""
        named = {
            "fallback_model": self.fallback_model,
            "memory.observer_model": self.memory.observer_model,
            "memory.reflector_model": self.memory.reflector_model,
        }
        for kind in ("modes", "subagents", "places"):
            for name, table in getattr(self, kind).items():
                named[dotted([kind, name, "model"])] = table.model
        return {key: model for key, model in named.items() if model}

    @property
    def options_by_model(self) -> dict[str, ModelOptions]:
        """`model_options`, as `Providers` takes them."""
        return {id: ModelOptions(**dict(table)) for id, table in self.model_options.items()}

    @property
    def folder(self) -> Path:
        """Where the file is, and what its paths are relative to."""
        return self._folder

    @property
    def skills_folder(self) -> Path | None:
        """The operator's skills, if `skills` names a folder."""
        name = self.skills.strip()
        return self._folder / os.path.expanduser(name) if name else None

    def budget_for(self, place: str) -> Budget:
        """The general budget, with what the place overrides."""
        return self.budget.overridden_by(
            table.budget if (table := self.places.get(place)) else None
        )

    def repository_for(self, place: str) -> Repository | None:
        """The place's repository, if it has one."""
        return self.repository_under(self.places.get(place))

    def repository_under(self, table: schema.PlaceTable | None) -> Repository | None:
        """The general repository, with what a place's table overrides."""
        repository = self.repository.overridden_by(table.repository if table else None)
        return repository if repository.url else None

    @property
    def repositories(self) -> list[Repository]:
        """The general one and each place's."""
        return list(filter(None, map(self.repository_for, ["", *self.places])))

    def load_tools(self) -> list[Callable[..., Any]]:
        """Import `tools`, from what is installed or else from the file's folder."""
        if self.tools and str(self._folder) not in sys.path:
            sys.path.append(str(self._folder))  # last, so that no file there hides a library
        return [_import(path) for path in self.tools]


def _import(path: str) -> Callable[..., Any]:
    module, _, name = path.partition(":")
    try:
        tool: Callable[..., Any] = getattr(importlib.import_module(module), name)
    except Exception as error:  # the operator's code, which may raise anything
        why = " ".join(f"{type(error).__name__}: {error}".split())
        raise SettingsError(mask(f"tools: {path} cannot be imported: {why}")) from None
    if not callable(tool):
        raise SettingsError(f"tools: {path} is not a function")
    return tool


def load_config(settings: Settings) -> Config:
    """Also adds its spelling of variables to `settings.env`, and has its secrets masked."""
    path = settings.config
    if "config" in settings.model_fields_set and not path.exists():
        raise SettingsError(f"GATEWAY_CONFIG: there is no file {path}")
    try:
        config = Config.model_validate(_parse(path) if path.exists() else {}, context=path.parent)
    except ValidationError as invalid:
        raise SettingsError(mask(f"{path.name}: {_explain(invalid)}")) from None
    config._folder = path.parent
    _check_modes(config, settings)
    if config.repository.model_fields_set and not config.repositories:
        raise SettingsError(f"{path.name}: repository: needs a url, here or in a place")
    if (skills := config.skills_folder) and not os.path.isdir(skills):
        raise SettingsError(f"{path.name}: skills: there is no folder {skills}")
    _spell_variables(config, settings)
    _keep_secrets(config, settings)
    return config


def _parse(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        why = str(error)
        if at := re.search(r"line (\d+), column (\d+)", why):
            # What a word processor or a web page leaves behind looks right on the screen.
            found = text.split("\n")[int(at[1]) - 1][int(at[2]) - 1 :][:1]
            if not found.isascii():
                why += f"; replace the {unicodedata.name(found, 'character').lower()} there"
            elif found == "`":
                why += "; remove the Markdown backticks"
            elif found in ("/", ":") and "table declaration" in why:
                why += '; put the id in quotes, like [model_options."ollama/qwen3"]'
        raise SettingsError(f"{path.name} is not valid TOML: {why}") from None


def _check_modes(config: Config, settings: Settings) -> None:
    file, known = settings.config.name, [*_BUILT_IN_MODES, *config.modes]
    uses = {"GATEWAY_DEFAULT_MODE": settings.default_mode}
    for name, mode in config.modes.items():
        uses[f"{file}: {dotted(['modes', name, 'transitions_to'])}"] = mode.transitions_to
    for name, place in config.places.items():
        uses[f"{file}: {dotted(['places', name, 'mode'])}"] = place.mode
    for setting, used in uses.items():
        if used is not None and used not in known:
            raise SettingsError(f"{setting}: {used!r} is no mode; {suggestion(used, known)}")


def _spell_variables(config: Config, settings: Settings) -> None:
    """`.env` is read in upper case, but a variable must be found as this file spells it."""
    names = [*config.sandbox.pass_env, *(one.token_env or "" for one in config.repositories)]
    names += [name for one in config.repositories for name in (one.app_key_env, *one.setup_env)]
    for server in config.mcp.values():
        names += [*server.pass_env, server.token_env or ""]
    for name in names:
        if value := settings.env.get(name.upper()):
            settings.env.setdefault(name, value)


def _keep_secrets(config: Config, settings: Settings) -> None:
    remotes: list[Repository | schema.McpTable] = [*config.repositories, *config.mcp.values()]
    for remote in remotes:
        keep_password(remote.url or "")
        keep_secret(settings.env.get(remote.token_env or "", ""))
    for repository in config.repositories:
        keep_secret(settings.env.get(repository.app_key_env))
        credentials(repository.setup or "", repository.setup_env, settings.env)
    for server in config.mcp.values():
        keep_secrets(server.env)
        keep_credentials(server.env, server.headers)


def _explain(invalid: ValidationError) -> str:
    error = invalid.errors()[0]
    *parents, key = [part for part in error["loc"] if isinstance(part, str) and part != "[key]"]
    setting = dotted([*parents, key])
    if error["type"] != "extra_forbidden":
        return f"{setting}: {complaint(error)}"
    if not parents and (variable := f"GATEWAY_{key.upper()}") in VARIABLES:
        return f"{setting} is not a key of this file; set {variable} in .env"
    if key in Config.model_fields and not isinstance(error["input"], dict):
        return f"{setting} is unknown; a top-level {key} must stand above the first [table]"
    known = _table_at(parents).model_fields
    also = " (the main model is GATEWAY_MODEL in .env)" if key == "model" else ""
    return f"{setting} is unknown; {suggestion(key, known)}{also}"


def dotted(keys: Sequence[str]) -> str:
    """A path of keys as TOML writes it."""
    return ".".join(key if re.fullmatch(r"[\w-]+", key) else json.dumps(key) for key in keys)


def _table_at(keys: Sequence[str]) -> type[Table]:
    table: type[Table] = Config
    remaining = iter(keys)
    for key in remaining:
        annotation = table.model_fields[key].annotation
        if getattr(annotation, "__origin__", None) is dict:
            next(remaining)  # a name of the operator's own
        table = next(_tables_in(annotation))
    return table


def _tables_in(annotation: Any) -> Iterator[type[Table]]:
    if isinstance(annotation, type) and issubclass(annotation, Table):
        yield annotation
    for argument in get_args(annotation):
        yield from _tables_in(argument)
