"""Tries each part of the gateway for real, for `gateway doctor` and `gateway init`."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import Awaitable, Iterable
from contextlib import aclosing
from importlib.util import find_spec
from pathlib import Path

import aiohttp

from gateway.app.agent.toolbox import Toolbox
from gateway.app.config.file import Config
from gateway.app.config.settings import Settings, load_settings
from gateway.app.doctor import models
from gateway.app.serve.server import url_of
from gateway.app.serve.shared_volume import check_volume
from gateway.chat.plugin import Environment, Finding, Plugin
from gateway.chat.port import Misconfigured
from gateway.masking import mask
from gateway.models.catalogue import Catalogue
from gateway.models.gateways import Providers
from gateway.storage import Storage, StorageError
from gateway.storage.database import NotSetUp
from gateway.team.forges.address import host_of
from gateway.team.forges.port import ForgeError
from gateway.team.settings import Repository
from gateway.tools.sandbox import report
from gateway.tools.sandbox.sandbox import Sandbox
from gateway.tools.tool import ToolError
from gateway.tools.workspace.workspace import Workspace

_TIMEOUT_SECONDS = 60


async def attempt(
    setting: str, check: Awaitable[list[Finding]], seconds: float | None = _TIMEOUT_SECONDS
) -> list[Finding]:
    """A check that hangs or raises is a failure of `setting`, and the others go on."""
    try:
        async with asyncio.timeout(seconds):
            return await check
    except TimeoutError:
        text = f"no answer in {seconds} s; check the address and the network"
    except Misconfigured as error:
        text = str(error)
    except Exception as error:
        text = f"could not be checked: {type(error).__name__}: {error}"
    return [Finding("failure", setting, text)]


async def check_model(env: Environment, model_id: str) -> list[Finding]:
    """Ask the model once, with the workspace's tools."""
    tools = [tool.spec for tool in Workspace("any").every_tool()]
    async with aclosing(Catalogue([Providers(env)])) as catalogue:
        return await models.ask(catalogue, "GATEWAY_MODEL", model_id, tools)


async def check_channel(env: Environment, plugin: Plugin) -> list[Finding]:
    """Try a platform's tokens, and look for another program that takes its events."""
    setting = plugin.secrets[0].name

    async def ask() -> list[Finding]:
        if not plugin.check:
            plugin.create(env)
            return [Finding("ok", setting, f"is set; {plugin.name} offers no further check")]
        findings = await plugin.check(env)
        if not plugin.check_rivals or any(it.level == "failure" for it in findings):
            return findings
        if await _gateway_is_ready(env):
            text = "a gateway is running and ready on GATEWAY_PORT, so no rival was looked for"
            return [*findings, Finding("ok", setting, text)]
        return [*findings, *await plugin.check_rivals(env)]

    return await attempt(setting, ask())


async def _gateway_is_ready(env: Environment) -> bool:
    settings = load_settings({it: env[it] for it in ("GATEWAY_HOST", "GATEWAY_PORT") if it in env})
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    url = f"{url_of(host, settings.port)}/readyz"
    try:
        async with aiohttp.request("GET", url, timeout=aiohttp.ClientTimeout(2)) as response:
            return await response.read() == b"ready\n"
    except (aiohttp.ClientError, TimeoutError):
        return False


def show(findings: Iterable[Finding]) -> bool:
    """Print them, and tell whether none is a failure."""
    passed = True
    for finding in findings:
        text = finding.text.removeprefix(f"{finding.setting}: ")
        print(mask(f"{finding.level:<8} {finding.setting}: {text}"), flush=True)
        passed &= finding.level != "failure"
    return passed


async def check_storage(settings: Settings) -> list[Finding]:
    """Open the database and write to it. On PostgreSQL, also check the shared volume."""
    setting = "GATEWAY_DATABASE_URL" if settings.database_url else "GATEWAY_DATA_DIR"
    if settings.database_url and not find_spec("procrastinate"):
        return []  # the missing extra has been reported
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


async def check_repositories(settings: Settings, config: Config) -> list[Finding]:
    """Read each repository's branches."""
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


async def check_forge(settings: Settings, table: Repository) -> list[Finding]:
    """Sign in to a repository's forge."""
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


async def check_sandbox(config: Config) -> list[Finding]:
    """Say what confines commands and what they will find, or else the remedy for this host."""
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


async def try_command(settings: Settings, toolbox: Toolbox) -> list[Finding]:
    """Run a command with the gateway's sandbox settings, where the workspaces will be."""
    if not await asyncio.to_thread(lambda: toolbox.sandbox.is_active):
        return []  # `check_sandbox` says why
    beside = settings.workspace or settings.data_dir
    parent = beside if os.access(beside, os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix=".doctor-", dir=parent) as folder:
        try:
            result = await toolbox.workspace_at(Path(folder)).run("echo works > made && cat made")
        except ToolError as error:
            why = str(error)
        else:
            if result.status == 0:
                return [Finding("ok", "sandbox", "a command runs with these settings")]
            why = " ".join(result.text.split())
    text = f"no command can run with these settings; check the [sandbox] table: {why}"
    return [Finding("failure", "sandbox", text)]
