"""`gateway init`: gets a model and a platform's tokens, tries them, and saves them in `.env`."""

import asyncio
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial

import typer

from gateway.app.config import ids
from gateway.app.config.environment import (
    CURLY_QUOTES,
    ENV_FILE,
    keep_secrets,
    load_environment,
    save_environment,
    saved_environment,
)
from gateway.app.config.errors import SettingsError, suggestion
from gateway.app.config.file import Config, load_config
from gateway.app.config.plugins import enabled_plugins, plugins
from gateway.app.config.settings import load_settings
from gateway.app.doctor.checks import check_channel, check_model, check_sandbox, show
from gateway.app.serve.logs import configure_logs
from gateway.chat.plugin import Environment, Finding, Plugin
from gateway.masking import mask
from gateway.models.gateways import KEY_VARIABLES, VARIABLES_BY_PROVIDER, Providers, default_model

Changes = dict[str, str]

_NEXT = """
Start it with `gateway run` (or `make run`). Anyone not yet allowed sends the bot a direct message
and gets a code; `gateway pair CODE --approver` lets them in."""
# A cloud can be signed in to in several ways, so its settings are given as flags.
_CLOUD_FLAGS = {
    "azure": "--model azure/DEPLOYMENT --set AZURE_OPENAI_ENDPOINT --set AZURE_OPENAI_API_KEY",
    "bedrock": "--model bedrock/MODEL --set AWS_REGION --set AWS_BEARER_TOKEN_BEDROCK",
    "vertex": "--model vertex/MODEL --set GOOGLE_APPLICATION_CREDENTIALS",
}


def also_allowing(people: str) -> str:
    """The list in `.env`, with these at its end."""
    saved = saved_environment().get("GATEWAY_ALLOWED_USERS", "")
    return ",".join(dict.fromkeys(ids.entries(f"{saved},{people}")))


def by_flags(changes: Changes, assignments: Sequence[str], *, check: bool) -> bool:
    """Save all of them or, if a check fails, none."""
    changes = changes | dict(map(_assignment, assignments))
    env = _begin() | changes
    findings = _form(changes)
    if tried := check and all(finding.level != "failure" for finding in findings):
        touched = {name.partition("_")[0].lower() for name in changes}
        model = env.get("GATEWAY_MODEL") or default_model(env) or ""
        its_variables = VARIABLES_BY_PROVIDER.get(model.partition("/")[0].lower(), ())
        if changes.keys() & {"GATEWAY_MODEL", *its_variables}:
            findings += asyncio.run(check_model(env, model))
        for plugin in enabled_plugins(env):
            if plugin.name in touched or any(it.name in changes for it in plugin.secrets):
                findings += asyncio.run(check_channel(env, plugin))
    if passed := show(findings):
        _save(changes)
        _conclude()
    else:
        otherwise = ", or add --no-check to save without trying them" if tried else ""
        print(f"Nothing was saved. Mend these settings{otherwise}.")
    return passed


def by_questions() -> None:
    """Each answer is saved once it passes, so that giving up halfway loses nothing."""
    env = _begin()
    try:
        known = env.get("GATEWAY_MODEL") or default_model(env)
        options = [*KEY_VARIABLES, "ollama", "compatible", *_CLOUD_FLAGS, "skip"]
        if known:
            print(f"The model is {known}; skip keeps it.")
        provider = _choose("Model provider", options, "skip" if known else options[0])
        if flags := _CLOUD_FLAGS.get(provider):
            print(f"For {provider}, export the variables named here, and afterwards run:")
            print(f"  gateway init {flags}\ndocs/models.md has the other ways to sign in.")
        elif provider != "skip":
            _until_right(env, lambda env: _ask_model(env, provider), _try_model)
        offered = {name: plugin for name, plugin in plugins().items() if plugin.secrets}
        while (name := _choose("\nConnect a platform", [*offered, "done"], "done")) != "done":
            _connect(env, offered[name])
    except typer.Abort:
        if sys.stdin.isatty():
            raise
        raise SettingsError("init needs a terminal, or flags: see gateway init --help") from None
    _conclude()


def _begin() -> dict[str, str]:
    """The present values are not validated: a wrong one may be what `init` is to replace."""
    env = load_environment()
    keep_secrets(env)
    configure_logs(load_settings({}))
    return env


def _conclude() -> None:
    """Warn of what would hold commands back on this host, and say how to start."""
    try:
        config = load_config(load_settings(load_environment()))
    except SettingsError:  # `gateway run` names the setting
        config = Config()
    show(finding for finding in asyncio.run(check_sandbox(config)) if finding.level != "ok")
    print(_NEXT)


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = (part.strip() for part in text.partition("="))
    value = value if equals else os.environ.get(name, "").strip()
    if not (name.isascii() and name.isidentifier() and value):
        raise SettingsError("--set takes NAME=value, or the NAME of a variable that is set")
    return name.upper(), value


def _form(changes: Changes) -> list[Finding]:
    try:
        warnings = load_settings(changes).warnings
    except SettingsError as error:
        return [Finding("failure", *str(error).split(": ", 1))]
    if curly := [name for name, value in changes.items() if value.startswith(CURLY_QUOTES)]:
        return [Finding("failure", name, "has curly quotes; leave them out") for name in curly]
    return [Finding("warning", name, text) for name, text in warnings.items()]


def _until_right(
    env: dict[str, str],
    ask: Callable[[Environment], Changes],
    check: Callable[[Environment], list[Finding]],
) -> bool:
    """Save what is answered, in `env` too. False if the operator gives up on it."""
    changes: Changes = {}
    while True:
        changes |= {name: value for name, value in ask(env | changes).items() if value}
        if not changes:
            return False
        if not show(_form(changes)):
            choice = _choose("What now", ["retry", "skip"], "retry")
        elif not show(check(env | changes)):
            choice = _choose("What now", ["retry", "skip", "save"], "retry")
        else:
            choice = "save"
        if choice == "save":
            _save(changes)
            env |= changes
        if choice != "retry":
            return choice == "save"


def _ask_model(env: Environment, provider: str) -> Changes:
    changes = {}
    offered = [it for it in Providers(env).list_models() if it.startswith(f"{provider}/")]
    if provider == "compatible":
        provider = "openai"
        changes["OPENAI_BASE_URL"] = _ask("Address, ending in /v1", env.get("OPENAI_BASE_URL"))
    elif address := env.get(setting := f"{provider.upper()}_BASE_URL"):
        print(f"{setting} is set, so the key and all requests go to {mask(address)}.")
    prefix, known = f"{provider}/", env.get("GATEWAY_MODEL", "")
    usual = known if known.startswith(prefix) else next(iter(offered), "")
    name = _ask("Model", usual.removeprefix(prefix) or None)
    changes["GATEWAY_MODEL"] = prefix + name.removeprefix(prefix)
    if variable := KEY_VARIABLES.get(provider):
        changes |= _ask_secret(env, variable)
    return changes


def _try_model(env: Environment) -> list[Finding]:
    return asyncio.run(check_model(env, env["GATEWAY_MODEL"]))


def _connect(env: dict[str, str], plugin: Plugin) -> None:
    to_come = [it for it in plugin.secrets if it.how or it is plugin.secrets[0]]

    def check(env: Environment) -> list[Finding]:
        findings = asyncio.run(check_channel(env, plugin))
        return [it for it in findings if it.setting not in [later.name for later in to_come]]

    while to_come:
        secret = to_come.pop(0)
        print(f"\n{secret.how}")
        if not _until_right(env, partial(_ask_secret, name=secret.name), check):
            return


def _ask_secret(env: Environment, name: str) -> Changes:
    hint = "Enter keeps the present one" if name in env else "paste it; it is not shown"
    answer = typer.prompt(
        f"{name} ({hint})", default="", show_default=False, hide_input=sys.stdin.isatty()
    )
    # People also paste the quotes, or the whole line of another .env.
    return {name: answer.strip().removeprefix(f"{name}=").strip("'\" ") or env.get(name, "")}


def _ask(question: str, default: str | None) -> str:
    return str(typer.prompt(question, default=default)).strip()


def _choose(question: str, options: Sequence[str], default: str) -> str:
    while (answer := _ask(f"{question} ({', '.join(options)})", default).lower()) not in options:
        print(f"That is no choice; {suggestion(answer, options)}")
    return answer


def _save(changes: Changes) -> None:
    save_environment(changes)
    print(f"Saved {', '.join(changes)} in {ENV_FILE}.")
    for name, value in changes.items():
        if os.environ.get(name, value).strip() != value:
            show([Finding("warning", name, "is also set in this shell, which wins; unset it")])
