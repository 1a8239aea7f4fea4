"""`gateway doctor`: says what would go wrong. It may run beside a running gateway."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from gateway.app.agent import definition
from gateway.app.agent.tool_names import own_tools
from gateway.app.agent.toolbox import Toolbox
from gateway.app.agent.tour import TOUR_MODEL
from gateway.app.config.file import Config, load_config
from gateway.app.config.ids import is_one_person
from gateway.app.config.plugins import enabled_plugins
from gateway.app.config.settings import Settings, SettingsError, load_environment, load_settings
from gateway.app.config.warnings import warnings
from gateway.app.doctor.checks import attempt, check_channel, check_model, show
from gateway.app.serve.logs import configure_logs
from gateway.app.serve.shared_volume import check_volume
from gateway.chat.plugin import Finding
from gateway.extras import missing
from gateway.models.errors import ModelError
from gateway.models.gateways import default_model, endpoint
from gateway.storage import Storage, StorageError
from gateway.storage.database import NotSetUp
from gateway.team.forges.address import host_of
from gateway.team.forges.port import ForgeError
from gateway.team.settings import Repository
from gateway.tools.sandbox import report
from gateway.tools.sandbox.sandbox import Sandbox


async def doctor() -> bool:
    """Print every finding, and tell whether none is a failure."""
    try:
        settings = load_settings(load_environment())
    except SettingsError as error:
        return show([Finding("failure", "settings", str(error))])
    configure_logs(settings)
    config, file = _config(settings)
    lacking = [*_needs(settings, config)] or _toolbox(settings, config)
    passed = show([*_settings(settings, config), file, *lacking])
    checks = [
        attempt("storage", _storage(settings)),
        attempt("sandbox.mode", _sandbox(config)),
        attempt("repository.url", _repositories(settings, config)),
        *(attempt("repository.forge", _forge(settings, one)) for one in config.repositories),
        attempt("GATEWAY_MODEL", _models(settings, config)),
        *(check_channel(settings.env, plugin) for plugin in enabled_plugins(settings.env)),
    ]
    for task in [asyncio.create_task(check) for check in checks]:
        passed &= show(await task)
    return passed


def _settings(settings: Settings, config: Config) -> Iterator[Finding]:
    yield Finding("ok", "settings", "every value has the right form")
    for setting, text in warnings(settings, config).items():
        yield Finding("warning", setting, text)
    file = settings.env_file
    if file.is_file() and file.stat().st_mode & 0o007:
        yield Finding("warning", file.name, f"every user can read it; run chmod 600 {file}")
    allowed, approvers = settings.allowed_users, settings.approvers
    if not enabled_plugins(settings.env):
        text = "no platform's token is set; gateway init connects one"
        yield Finding("failure" if settings.web is False else "warning", "channels", text)
    elif not allowed:
        text = "is empty, so only people let in by gateway pair or a [places] table may talk"
        yield Finding("warning", "GATEWAY_ALLOWED_USERS", text)
    elif approvers == () or (not approvers and not any(map(is_one_person, allowed))):
        text = "names nobody, and * or a group does not make approvers; list who may decide cards"
        yield Finding("warning", "GATEWAY_APPROVERS", text)


def _config(settings: Settings) -> tuple[Config, Finding]:
    """The defaults stand in for a wrong file, so that the other checks can still run."""
    name = settings.config.name
    try:
        config = load_config(settings)
        own_tools(config, name)
        definition.modes(config, ())
        definition.subagents(config)
    except SettingsError as error:
        return Config(), Finding("failure", name, str(error))
    text = "is valid" if settings.config.exists() else "there is none, so the defaults apply"
    return config, Finding("ok", name, text)


def _needs(settings: Settings, config: Config) -> Iterator[Finding]:
    """The extras, programs, variables and folders that the settings count on."""
    extras = [
        ("mcp", config.mcp, "mcp", "mcp"),
        ("browser.enabled", config.browser.enabled, "playwright", "browser"),
        ("GATEWAY_DATABASE_URL", settings.database_url, "procrastinate", "postgres"),
    ]
    for setting, used, module, extra in extras:
        if used and not find_spec(module):
            yield Finding("failure", setting, missing(extra))
    programs = {f"mcp.{name}.command": server.command for name, server in config.mcp.items()}
    programs["browser.executable"] = config.browser.executable if config.browser.enabled else None
    if config.repositories:
        programs["repository.url"] = "git"
    for setting, program in programs.items():
        if program and not shutil.which(program):
            yield Finding("failure", setting, f"needs {program}, which is not found; install it")
    for name, server in config.mcp.items():
        if server.token_env and server.token_env not in settings.env:
            yield Finding("failure", f"mcp.{name}.token_env", f"set {server.token_env}")
    folders = {"GATEWAY_DATA_DIR": settings.data_dir, "GATEWAY_WORKSPACE": settings.workspace}
    for setting, folder in folders.items():
        nearest = next(filter(os.path.exists, [folder, *folder.parents])) if folder else None
        if nearest and not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            yield Finding("failure", setting, f"cannot write in {nearest}; name another folder")


def _toolbox(settings: Settings, config: Config) -> list[Finding]:
    """What the browser and the MCP servers refuse. Making them starts nothing."""
    try:
        Toolbox(settings, config, config.places.get)
    except SettingsError as error:
        return [Finding("failure", settings.config.name, str(error))]
    return []


async def _storage(settings: Settings) -> list[Finding]:
    setting = "GATEWAY_DATABASE_URL" if settings.database_url else "GATEWAY_DATA_DIR"
    if settings.database_url and not find_spec("procrastinate"):
        return []  # `_needs` has said so
    try:
        async with await Storage(settings.database).open(exclusive=False, create=False) as storage:
            if problem := await storage.database.problem():
                return [Finding("failure", setting, problem)]
            if not storage.is_postgres:
                return [Finding("ok", setting, f"{settings.database} opens")]
            volume = await check_volume(storage, settings)
            return [Finding("ok", setting, "PostgreSQL opens"), *volume]
    except NotSetUp:
        where = "PostgreSQL answers" if settings.database_url else "there is no database yet"
        return [Finding("ok", setting, f"{where}; gateway run will set it up")]
    except StorageError as error:
        return [Finding("failure", setting, str(error))]


async def _repositories(settings: Settings, config: Config) -> list[Finding]:
    if not (config.repositories and shutil.which("git")):
        return []
    from gateway.team.repository.git import GitError
    from gateway.team.repository.remote import Remote

    findings = []
    for table in config.repositories:
        with tempfile.TemporaryDirectory() as folder:
            remote = Remote(table, settings.env, Path(folder))
            try:
                await remote.verify()
            except GitError as error:
                findings.append(Finding("failure", "repository.url", f"{remote.url}: {error}"))
            else:
                findings.append(Finding("ok", "repository.url", f"{remote.url} can be read"))
    return list(dict.fromkeys(findings))


async def _forge(settings: Settings, table: Repository) -> list[Finding]:
    from gateway.team.forges.connect import NoForge, connect

    try:
        forge = connect(table, settings.env)
    except NoForge as error:
        is_local = not (host_of(table.url) or table.github or table.forge)
        text = f"no pull request can be opened or read: {error}"
        return [] if is_local else [Finding("warning", "repository.forge", text)]
    try:
        warning, account = await forge.verify(), await forge.account()
    except ForgeError as error:
        return [Finding("failure", "repository.forge", str(error))]
    text = f"{forge.site.name} lets {account or 'the token'} work on {forge.site.project}"
    return [Finding("warning" if warning else "ok", "repository.forge", warning or text)]


async def _sandbox(config: Config) -> list[Finding]:
    mode = config.sandbox.mode
    if mode == "off":
        return [
            Finding("warning", "sandbox.mode", 'is "off": commands run with this user\'s rights')
        ]
    sandbox = config.sandbox.build({})
    if obstacle := await Sandbox.probe(sandbox.backend):
        text = f"no command can run: {obstacle}"
        return [Finding("failure" if mode == "required" else "warning", "sandbox.mode", text)]
    lines = await asyncio.to_thread(report.for_operator, sandbox)
    return [Finding(level, "sandbox.mode", text) for level, text in lines]


async def _models(settings: Settings, config: Config) -> list[Finding]:
    """Only the main model is asked. Of the others it is checked that their key is set."""
    main = settings.model or default_model(settings.env)
    if main is None and enabled_plugins(settings.env):
        return [Finding("failure", "GATEWAY_MODEL", "is not set; gateway init asks for a model")]
    if main is None:
        text = "is not set, so the web chat gives a scripted tour; gateway init asks for a model"
        findings = [Finding("warning", "GATEWAY_MODEL", text)]
    else:
        findings = await check_model(settings.env, main)
    others = config.models
    if settings.transcription_model:
        others["GATEWAY_TRANSCRIPTION_MODEL"] = settings.transcription_model
    for setting, model in others.items():
        try:
            endpoint(settings.env, model)
        except ModelError as error:
            findings.append(Finding("failure", setting, str(error)))
    for model in dict.fromkeys(
        model for _, model in definition.unpriced(config, main or TOUR_MODEL)
    ):
        text = f"{model} has no known price; use tokens_per_day"
        findings.append(Finding("failure", "budget.usd_per_day", text))
    return findings
