"""`gateway doctor`: says what would go wrong. It may run beside a running gateway."""

import asyncio
import os
import shutil
from collections.abc import Iterator
from importlib.util import find_spec

from gateway.app.agent import definition
from gateway.app.agent.tool_names import own_tools
from gateway.app.config.file import Config, load_config
from gateway.app.config.plugins import enabled_plugins
from gateway.app.config.settings import Settings, SettingsError, load_environment, load_settings
from gateway.app.config.warnings import warnings
from gateway.app.doctor import checks
from gateway.app.doctor.checks import attempt, check_channel, show
from gateway.app.doctor.mcp import check_mcp
from gateway.app.doctor.models import ask_models, check_model_settings
from gateway.app.serve.logs import configure_logs
from gateway.app.wiring import Gateway
from gateway.chat.plugin import Finding
from gateway.chat.policy import Place
from gateway.chat.rules import access_lists
from gateway.extras import missing
from gateway.tools.tool import Tool


async def doctor() -> bool:
    """Print every finding, and tell whether none is a failure."""
    try:
        settings = load_settings(load_environment())
    except SettingsError as error:
        return show([Finding("failure", "settings", str(error))])
    configure_logs(settings)
    config, file = _config(settings)
    lacking = [*_needs(settings, config)]
    found = [*_settings(settings, config), file, *lacking, *check_model_settings(settings, config)]
    gateway = None
    try:
        if file.level == "ok":
            # With the web chat on, the lack of a channel does not keep the model from being asked.
            gateway = Gateway(settings.model_copy(update={"web": True}), config)
    except SettingsError as error:
        if not any(it.level == "failure" for it in found):  # a check above has reported it
            found.append(Finding("failure", settings.config.name, str(error)))
    if not gateway:
        text = "no model is asked and no command is tried until the settings are mended"
        found.append(Finding("warning", "settings", text))
    passed = show(found)
    broken = {it.setting.rpartition(".")[0] for it in lacking}
    servers = [name for name in config.mcp if f"mcp.{name}" not in broken and find_spec("mcp")]
    attempts = [
        attempt("storage", checks.check_storage(settings)),
        attempt("sandbox.mode", checks.check_sandbox(config)),
        *([attempt("sandbox", checks.try_command(settings, gateway.toolbox))] if gateway else []),
        attempt("repository.url", checks.check_repositories(settings, config)),
        *(
            attempt("repository.forge", checks.check_forge(settings, one))
            for one in config.repositories
        ),
        *(check_channel(settings.env, plugin) for plugin in enabled_plugins(settings.env)),
        _servers_and_models(settings, config, servers, gateway),
    ]
    for task in [asyncio.create_task(check) for check in attempts]:
        passed &= show(await task)
    return passed


async def _servers_and_models(
    settings: Settings, config: Config, servers: list[str], gateway: Gateway | None
) -> list[Finding]:
    """The models are asked last, because they are sent the MCP servers' tools."""
    served: list[Tool] = []
    found = await asyncio.gather(
        *(attempt(f"mcp.{name}", check_mcp(settings, config, name, served)) for name in servers)
    )
    if gateway:
        found.append(await attempt("GATEWAY_MODEL", ask_models(gateway, config, served), None))
    return [finding for findings in found for finding in findings]


def _settings(settings: Settings, config: Config) -> Iterator[Finding]:
    yield Finding("ok", "settings", "every value has the right form")
    for setting, text in warnings(settings, config).items():
        yield Finding("warning", setting, text)
    file = settings.env_file
    if file.is_file() and file.stat().st_mode & 0o007:
        yield Finding("warning", file.name, f"every user can read it; run chmod 600 {file}")
    data = settings.data_dir
    if os.geteuid() == 0 and data.exists() and (owner := data.stat().st_uid):
        text = f"belongs to user {owner}; run doctor as that user, since root passes more checks"
        yield Finding("warning", "GATEWAY_DATA_DIR", text)
    allowed, approvers = access_lists(settings.access, Place())
    if not enabled_plugins(settings.env):
        text = "no platform's token is set; gateway init connects one"
        yield Finding("failure" if settings.web is False else "warning", "channels", text)
    elif not allowed:
        text = "is empty, so only people let in by gateway pair or a [places] table may talk"
        yield Finding("warning", "GATEWAY_ALLOWED_USERS", text)
    elif not approvers:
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
