"""Asks each model as the gateway will: through the same catalogue, and with the same tools."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from contextlib import aclosing, suppress
from typing import Any

from gateway.app.agent import definition, repositories
from gateway.app.agent.tour import TOUR_MODEL
from gateway.app.config.file import Config, dotted
from gateway.app.config.plugins import enabled_plugins
from gateway.app.config.settings import Settings
from gateway.app.wiring import Gateway
from gateway.chat.plugin import Finding
from gateway.controller.modes import Mode
from gateway.controller.permissions import by_rule
from gateway.models.catalogue import Catalogue
from gateway.models.completion import LanguageModel, Reply
from gateway.models.errors import ContextTooLong, ModelError
from gateway.models.gateways import URL_VARIABLES, default_model, endpoint
from gateway.models.messages import Message, ToolSpec
from gateway.team.knowledge.skills import Skills
from gateway.tools.browser.tools import BrowserTools
from gateway.tools.tool import Tool
from gateway.tools.workspace.workspace import Workspace

_ANSWER_SECONDS = 180  # a local server has to load the model, and then read all the tools
_SEARCH_SECONDS = 60
_TRIED_TOOL = "list_files"


def check_model_settings(settings: Settings, config: Config) -> Iterator[Finding]:
    """What is wrong with the models' ids, keys and prices. It sends nothing."""
    main = settings.model or default_model(settings.env)
    if main is None and enabled_plugins(settings.env):
        yield Finding("failure", "GATEWAY_MODEL", "is not set; gateway init asks for a model")
    elif main is None:
        text = "is not set, so the web chat gives a scripted tour; gateway init asks for a model"
        yield Finding("warning", "GATEWAY_MODEL", text)
    speech = settings.transcription_model
    named = {"GATEWAY_MODEL": main, **config.models, "GATEWAY_TRANSCRIPTION_MODEL": speech}
    for setting, model in named.items():
        try:
            if model:
                endpoint(settings.env, model)
        except ModelError as error:
            yield Finding("failure", setting, str(error))
    for model in dict.fromkeys(id for _, id in definition.unpriced(config, main or TOUR_MODEL)):
        text = f"{model} has no known price; use tokens_per_day"
        yield Finding("failure", "budget.usd_per_day", text)


async def ask_models(gateway: Gateway, config: Config, served: Sequence[Tool]) -> list[Finding]:
    """Ask each model once, with every tool that it can be offered. `served` are the MCP tools."""
    settings: dict[str, str] = {}
    offers: dict[str, dict[str, ToolSpec]] = {}
    for setting, model_id, tools in _uses(gateway, config, _permitted(gateway, config, served)):
        if model_id != TOUR_MODEL:
            settings.setdefault(model_id, setting)
            offers.setdefault(model_id, {}).update((tool.name, tool.spec) for tool in tools)
    findings = []
    async with aclosing(gateway.chat.engine.catalogue) as catalogue:
        for model_id, offer in offers.items():  # in turn: a local server holds one at a time
            findings += await ask(catalogue, settings[model_id], model_id, [*offer.values()])
    return findings


async def ask(
    catalogue: Catalogue, setting: str, model_id: str, tools: Sequence[ToolSpec]
) -> list[Finding]:
    """Send one request. If its tools are refused, send more to find the one to blame."""
    model = None
    try:
        async with asyncio.timeout(_ANSWER_SECONDS):
            model = await catalogue.resolve(model_id)
            reply = await _request(model, tools)
    except TimeoutError:
        text = f"{model_id} gave no answer in {_ANSWER_SECONDS} s; check its address and its load"
    except ContextTooLong:
        text = f"{model_id} has no room for the {len(tools)} tools; give it a larger context window"
    except ModelError as error:
        text = str(error)
        if error.retryable:
            address = URL_VARIABLES.get(model_id.partition("/")[0], "its address")
            text += f" If it lasts, check the network and {address}."
        elif model and tools:
            text += await _remedy_for_tools(model, tools)
    else:
        offered = f", with {len(tools)} tools on offer" if tools else ""
        findings = [Finding("ok", setting, f"{model_id} answers{offered}")]
        if not reply.tool_calls and any(tool.name == _TRIED_TOOL for tool in tools):
            text = f"{model_id} was told to call a tool and did not; check that it can use tools"
            findings.append(Finding("warning", setting, text))
        return findings
    return [Finding("failure", setting, text)]


async def _request(model: LanguageModel, tools: Sequence[ToolSpec]) -> Reply:
    """Whatever the model calls is not run."""
    can_call = any(tool.name == _TRIED_TOOL for tool in tools)
    text = f"Call {_TRIED_TOOL} with no arguments." if can_call else "Say hello in one word."
    messages = [Message(id="doctor", role="user", text=text)]
    return await model.complete(instructions="Do as asked.", messages=messages, tools=tools)


async def _remedy_for_tools(model: LanguageModel, tools: Sequence[ToolSpec]) -> str:
    """Find the first refused tool by halving, as providers name it by its index or not at all."""
    taken, refused = 0, len(tools)
    with suppress(ModelError, TimeoutError):
        async with asyncio.timeout(_SEARCH_SECONDS):
            await _request(model, [])  # fails if the tools are not the cause
            while (count := (taken + refused) // 2) > taken:
                try:
                    await _request(model, tools[:count])
                    taken = count
                except ModelError as error:
                    if error.retryable:
                        raise
                    refused = count
        if not taken:
            return " It answers only without tools: choose a model that can use tools."
        return f" It answers until {tools[taken].name} is added: deny that in [permissions.tools]."
    return ""


def _permitted(gateway: Gateway, config: Config, served: Sequence[Tool]) -> list[Tool]:
    """Every tool that a conversation can come to have, and that no rule denies."""
    engine, toolbox = gateway.chat.engine, gateway.toolbox
    index, rules = engine.tools, [engine.definition.rules]
    unused: Any = None
    browsing = [] if toolbox.browser else BrowserTools(unused, Workspace("any"), "").tools()
    absent = {*index.private, *(tool.name for tool in browsing)}
    publishing = repositories.every_tool() if config.repositories else []
    tools = [*index.known.values(), Skills(None).tool, *publishing, *toolbox.own, *served]
    return [
        tool
        for tool in tools
        if tool.name not in absent and by_rule(rules, tool.name, tool.category, tool) != "deny"
    ]


def _uses(
    gateway: Gateway, config: Config, tools: Sequence[Tool]
) -> Iterator[tuple[str, str, list[Tool]]]:
    """Each setting that names a model, the model, and the tools that it gets there."""

    def offered_in(modes: Iterable[Mode]) -> list[Tool]:
        return [tool for mode in modes for tool in tools if mode.offers(tool)]

    known = gateway.chat.engine.definition
    modes, named = known.modes.all, config.models
    own = {dotted(["modes", mode.id, "model"]): offered_in([mode]) for mode in modes}
    in_workspace = {tool.name for tool in Workspace("any").every_tool()}
    for id, subagent in known.subagents.items():
        own[dotted(["subagents", id, "model"])] = [
            tool
            for tool in tools
            if (tool.name in in_workspace and subagent.sees(tool))
            or tool.name in subagent.allowed_controller_tools
        ]
    yield "GATEWAY_MODEL", gateway.model, offered_in(it for it in modes if not it.default_model_id)
    for setting, model_id in named.items():
        takes_notes = setting.startswith("memory.")
        yield setting, model_id, own.get(setting, [] if takes_notes else offered_in(modes))
