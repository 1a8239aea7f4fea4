"""The process's variables and `.env`, and which of them are secrets."""

import contextlib
import io
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from dotenv.parser import Binding, parse_stream

from gateway.app.config.errors import SettingsError, read_text
from gateway.app.config.plugins import plugins
from gateway.chat.plugin import Environment
from gateway.masking import keep_secret

ENV_FILE = Path(".env")

# These reach the process's environment, or a proxy that is set in `.env` would be bypassed.
_READ_BY_LIBRARIES = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY")
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]*")
CURLY_QUOTES = tuple("\u201c\u201d\u201e\u2018\u2019")
_SECRET_NAME = re.compile(r"(_(API|ACCESS|SECRET|PRIVATE)_KEY|_TOKEN|_SECRET|PASSWORD)$")


def load_environment() -> dict[str, str]:
    """The process's variables over those in `.env`. Values are literal; a blank one is unset."""
    saved = saved_environment()
    for name in _READ_BY_LIBRARIES:
        if saved.get(name, "").strip():
            os.environ.setdefault(name, saved[name].strip())
    merged = saved | dict(os.environ)
    return {name: value.strip() for name, value in merged.items() if value.strip()}


def saved_environment() -> dict[str, str]:
    """The variables in `.env`, with their names in upper case."""
    return {line.key.upper(): line.value or "" for line in _lines() if line.key}


def save_environment(changes: Environment) -> None:
    """Set these in `.env` and keep its other lines. Only its owner can read the result."""
    lines = list(_lines())
    text = ""
    for line in lines:
        written, name = line.original.string, (line.key or "").upper()
        if name in changes:
            blank_lines = written[: -len(written.lstrip())]
            written = blank_lines + _assignment(name, changes[name])
        text += written
    if text and not text.endswith("\n"):
        text += "\n"
    present = {line.key.upper() for line in lines if line.key}
    text += "".join(_assignment(*change) for change in changes.items() if change[0] not in present)
    path = ENV_FILE.resolve()
    try:
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".env.")  # with mode 600
        try:
            with open(descriptor, "w", encoding="utf-8") as file:
                file.write(text)
            os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)
    except OSError as error:
        raise SettingsError(f"{path} cannot be written: {error.strerror}") from None


def _assignment(name: str, value: str) -> str:
    if not re.fullmatch(r"[\w.,:/@+=*-]+", value):
        value = "'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'"
    return f"{name}={value}\n"


def _lines() -> Iterator[Binding]:
    if not ENV_FILE.is_file():  # a virtual environment may have the same name
        return
    for line in parse_stream(io.StringIO(read_text(ENV_FILE))):
        text = line.original.string
        number = line.original.line + text[: -len(text.lstrip())].count("\n")
        # The line itself is never shown: it may hold a token.
        where = f"{ENV_FILE}, line {number}"
        if line.error or (line.key and (line.value is None or not _NAME.fullmatch(line.key))):
            raise SettingsError(f"{where}: write it as NAME=value, and close any quotes")
        if line.value and line.value.startswith(CURLY_QUOTES):
            raise SettingsError(f"{where}: {line.key} has curly quotes; use straight ones or none")
        yield line


def keep_secrets(env: Environment) -> None:
    """Have every token, key and password in `env` masked from now on."""
    named = {secret.name for plugin in plugins().values() for secret in plugin.secrets}
    for name, value in env.items():
        if name in named or name.endswith("DATABASE_URL") or _SECRET_NAME.search(name.upper()):
            keep_secret(value)
        if "://" in value:
            keep_password(value)


def keep_password(url: str) -> None:
    """Have the password in a URL masked from now on."""
    with contextlib.suppress(ValueError):  # no URL after all
        parts = urlsplit(url)
        for password in (parts.password or "", *re.findall(r"password=([^&]+)", parts.query)):
            keep_secret(password)
            keep_secret(unquote(password))
