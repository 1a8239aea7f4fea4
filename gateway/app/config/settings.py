"""The `GATEWAY_*` variables."""

import logging
import os
import re
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from gateway.app.config.environment import ENV_FILE, keep_secrets, load_environment
from gateway.app.config.errors import SettingsError, complaint, suggestion
from gateway.app.config.ids import AnyCase, ModeId, ModelId, People
from gateway.app.config.plugins import broken_plugins, plugins
from gateway.chat.plugin import Environment
from gateway.chat.policy import Place
from gateway.masking import mask
from gateway.models.gateways import PROVIDER_VARIABLES
from gateway.operations.folders import Folders

__all__ = ["VARIABLES", "Settings", "SettingsError", "load_environment", "load_settings"]

_PREFIX = "GATEWAY_"


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


def _folder(path: Path) -> Path:
    if os.path.isfile(path):
        raise ValueError(f"{path} is a file; name a folder")
    return path


def _postgres(url: str) -> str:
    scheme, _, rest = url.partition("://")
    if scheme.lower() not in ("postgresql", "postgres"):
        raise ValueError("must be like postgresql://user:password@host/name; unset it for SQLite")
    return f"postgresql://{rest}"


def _host(text: str) -> str:
    if not re.fullmatch(r"[\w.-]+|[0-9a-fA-F]*:[0-9a-fA-F]*:[\w:.%]*", text.strip("[]")):
        raise ValueError(f"{text!r} must be an address with no port, like 127.0.0.1 or 0.0.0.0")
    return text.strip("[]")


def _level(name: str) -> str:
    if name.upper() not in logging.getLevelNamesMapping():
        raise ValueError("must be debug, info, warning or error")
    return name.upper()


Absolute = Annotated[Path, AfterValidator(_absolute)]
Folder = Annotated[Absolute, AfterValidator(_folder)]


class Settings(BaseModel):
    """Each field but the last two is read from `GATEWAY_` and its name in upper case."""

    model_config = ConfigDict(frozen=True, validate_default=True, hide_input_in_errors=True)

    model: ModelId | None = None
    transcription_model: ModelId | None = None
    allowed_users: People = ()
    approvers: People | None = None
    default_mode: ModeId | None = None
    data_dir: Folder = Path("data")
    database_url: Annotated[str, AfterValidator(_postgres)] | None = Field(None, repr=False)
    workspace: Folder | None = None
    host: Annotated[str, AfterValidator(_host)] = "127.0.0.1"
    port: int = Field(default=8787, ge=1, le=65535)
    config: Absolute = Path("gateway.toml")
    web: bool | None = None
    log_format: Annotated[Literal["plain", "json"], AnyCase] = "plain"
    log_level: Annotated[str, AfterValidator(_level)] = "INFO"
    env: dict[str, str] = Field(default_factory=dict, repr=False, exclude=True)
    env_file: Absolute = ENV_FILE

    @property
    def folders(self) -> Folders:
        """Where the data lies."""
        return Folders(self.data_dir, self.workspace)

    @property
    def access(self) -> Place:
        """The general access lists, in the form that `chat.rules` takes."""
        return Place(allowed_users=self.allowed_users, approvers=self.approvers)

    @property
    def private_paths(self) -> tuple[Path, ...]:
        """The gateway's own files, which no tool may read or change."""
        own = (self.env_file, self.config, self.data_dir)
        google = self.env.get("GOOGLE_APPLICATION_CREDENTIALS")
        return (*own, _absolute(Path(google))) if google else own

    @property
    def database(self) -> str | Path:
        """The address to give `Storage`."""
        return self.database_url or self.folders.database

    @property
    def warnings(self) -> dict[str, str]:
        """What looks wrong but need not stop the start, by the setting that it is about."""
        of_channels = [name for plugin in plugins().values() for name in plugin.variables]
        known = (*VARIABLES, *of_channels, *PROVIDER_VARIABLES)
        unset = [name for name in known if name not in self.env]
        found = {name: f"this channel is off: {why}" for name, why in broken_plugins().items()}
        for name, value in self.env.items():
            if name.startswith(_PREFIX) and name not in known:
                found[name] = f"is not a setting; {suggestion(name, VARIABLES)}"
            elif name not in known and (meant := _meant(name, unset)):
                found[name] = f"is not a setting; did you mean {meant}?"
            elif re.match(r"\$\{\w+\}", value):
                found[name] = "holds ${...}, which is not expanded; write the value itself"
        return found


VARIABLES = {
    _PREFIX + field.upper(): field
    for field in Settings.model_fields
    if field not in ("env", "env_file")
}


def _meant(name: str, unset: list[str]) -> str | None:
    """The setting that `name` misspells. Matching is strict, as other programs set `PORT` too."""
    if _PREFIX + name in unset and name not in os.environ:
        return _PREFIX + name
    kin = [other for other in unset if other.partition("_")[0] == name.partition("_")[0]]
    near = get_close_matches(name, kin, 1, 0.8) or get_close_matches(name, unset, 1, 0.88)
    return near[0] if near else None


def load_settings(env: Environment) -> Settings:
    """Also has the secrets in `env` masked from now on."""
    keep_secrets(env)
    given: dict[str, Any] = {field: env[name] for name, field in VARIABLES.items() if name in env}
    try:
        return Settings(**given, env=dict(env))
    except ValidationError as invalid:
        error = invalid.errors()[0]
        name = _PREFIX + str(error["loc"][0]).upper()
        raise SettingsError(mask(f"{name}: {complaint(error)}")) from None
