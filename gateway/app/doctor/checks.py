"""Trying a model or a channel for real, for `gateway doctor` and `gateway init`."""

import asyncio
from collections.abc import Awaitable, Iterable

import aiohttp

from gateway.app.config.settings import load_settings
from gateway.app.serve.server import url_of
from gateway.chat.plugin import Environment, Finding, Plugin
from gateway.chat.port import Misconfigured
from gateway.masking import mask
from gateway.models.catalogue import Catalogue
from gateway.models.errors import ModelError
from gateway.models.gateways import Providers
from gateway.models.messages import Message

_TIMEOUT_SECONDS = 60  # a local server may have to load the model first


async def attempt(setting: str, check: Awaitable[list[Finding]]) -> list[Finding]:
    """A check that hangs or raises is a failure of `setting`, and the others go on."""
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            return await check
    except TimeoutError:
        text = f"no answer in {_TIMEOUT_SECONDS} s; check the address and the network"
    except Misconfigured as error:
        text = str(error)
    except Exception as error:
        text = f"could not be checked: {type(error).__name__}: {error}"
    return [Finding("failure", setting, text)]


async def check_model(env: Environment, model_id: str) -> list[Finding]:
    """Ask the model for one word."""

    async def ask() -> list[Finding]:
        catalogue = Catalogue([Providers(env)])
        try:
            model = await catalogue.resolve(model_id)
            hello = Message(id="hello", role="user", text="Hello")
            await model.complete(instructions="Answer in one word.", messages=[hello])
        except ModelError as error:
            address = f"{model_id.partition('/')[0].upper()}_BASE_URL"
            remedy = f" If it lasts, check the network and {address}." if error.retryable else ""
            return [Finding("failure", "GATEWAY_MODEL", f"{error}{remedy}")]
        finally:
            await catalogue.aclose()
        return [Finding("ok", "GATEWAY_MODEL", f"{model_id} answers")]

    return await attempt("GATEWAY_MODEL", ask())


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
