"""`gateway run`: puts the parts together from the settings, and runs them until told to stop."""

import asyncio
import contextlib
import gc
import logging
import signal
from collections.abc import Set
from functools import partial
from typing import TYPE_CHECKING, cast

from gateway.app.agent import definition
from gateway.app.agent.situation import Situation
from gateway.app.agent.toolbox import Toolbox
from gateway.app.agent.tour import TOUR_MODEL, TourGateway, TourGuide
from gateway.app.config.errors import SettingsError
from gateway.app.config.file import Config
from gateway.app.config.plugins import enabled_plugins
from gateway.app.config.schema import PlaceTable
from gateway.app.config.settings import Settings
from gateway.app.serve.metrics import Metrics
from gateway.app.serve.server import serving, url_of
from gateway.app.serve.shared_volume import answer_doctors
from gateway.chat.config import ChannelsConfig
from gateway.chat.port import Channel, Misconfigured
from gateway.chat.service import ChatService
from gateway.controller.controller import AgentController
from gateway.controller.core.extension import Extension
from gateway.controller.intervals import IntervalHandler
from gateway.masking import keep_secret
from gateway.memory.settings import Memory, OMConfig
from gateway.models.errors import ModelError
from gateway.models.gateways import ModelGateway, Providers, default_model, endpoint
from gateway.models.transcription import transcribe
from gateway.operations.forgetting import CONTROLLER
from gateway.operations.upkeep import SWEEP_SECONDS, Upkeep
from gateway.storage import Storage, StorageError
from gateway.team.activity.recorder import Recorder
from gateway.team.audit import Audit
from gateway.team.budgets import Budgets
from gateway.team.knowledge.memory import PlaceMemory
from gateway.team.knowledge.nested import NestedInstructions
from gateway.team.knowledge.skills import Skills
from gateway.team.schedules import Schedules
from gateway.team.settings import Budget, Repository
from gateway.tools.sandbox.sandbox import Sandbox
from gateway.tools.sandbox.selection import select_backend

if TYPE_CHECKING:
    from channels.web.channel import WebChannel

_OPERATOR = "web:operator"
_LOADING_SECONDS = 10  # after which runs on other models no longer wait for the default one

log = logging.getLogger(__name__)


async def run(settings: Settings, config: Config) -> None:
    """Serve until SIGTERM or SIGINT."""
    stopping, loop = asyncio.Event(), asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stopping.set)
    if config.sandbox.mode != "off":  # the self-test runs while the platforms' SDKs load
        loop.run_in_executor(None, select_backend, config.sandbox.backend)
    gateway = Gateway(settings, config)
    await gateway.check_sandbox()
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(gateway.toolbox.aclose)
        try:
            await stack.enter_async_context(gateway.storage)
        except StorageError as error:
            setting = "GATEWAY_DATABASE_URL" if settings.database_url else "GATEWAY_DATA_DIR"
            raise SettingsError(f"{setting}: {error}") from None
        server = serving(
            settings,
            routes=gateway.chat.routes(),
            problems=gateway.problems,
            metrics=gateway.metrics.render,
            body_limit=config.limits.webhook_bytes,
        )
        await stack.enter_async_context(server)
        await stack.enter_async_context(gateway.controller)
        gateway.announce()
        await stopping.wait()
        log.info("stopping")


class Gateway:
    """Everything but the HTTP server. Making one checks the settings and does no I/O."""

    def __init__(self, settings: Settings, config: Config) -> None:
        channels, self._broken = _platforms(settings)
        self.model, gateways = _model(settings, config, may_tour=not (channels or self._broken))
        _check_prices(config, self.model)
        self._sample_project: list[Extension] = []
        if self.model == TOUR_MODEL:
            from gateway.app.agent import tour_project

            settings, config = tour_project.confined(settings, config)
            self._sample_project.append(tour_project.SampleProject(settings))
        self._settings, self._config = settings, config
        self.storage = Storage(settings.database)
        self.toolbox = toolbox = Toolbox(settings, config)
        self._web = None
        if settings.web or (settings.web is None and not (channels or self._broken)):
            self._web = self._web_chat()
            channels.append(self._web)
        if not channels:
            none = "no channel is on: set a bot token, or GATEWAY_WEB=true"
            raise SettingsError(next(iter(self._broken.values()), none))
        memory = config.memory
        self.controller = AgentController(
            CONTROLLER,
            agent=definition.agent(config, self.model, self._table_for),
            modes=definition.modes(config, toolbox.plan_tools),
            default_mode_id=settings.default_mode,
            subagents=definition.subagents(config),
            storage=self.storage,
            gateways=gateways,
            workspace=toolbox.workspace,
            tools=toolbox.tools,
            browser=toolbox.browser,
            memory=Memory(last_messages=memory.last_messages, observational=memory.observational),
            om_config=OMConfig(
                observer_model_id=memory.observer_model,
                reflector_model_id=memory.reflector_model,
                observation_threshold=memory.observation_threshold,
                reflection_threshold=memory.reflection_threshold,
            ),
            permissions=config.permissions.model_dump(),
            max_steps=config.limits.steps_per_run,
            max_concurrent_runs=config.limits.concurrent_runs,
            plans_cover_contained=True,
            wait_for_model=config.limits.model_outage,
            shutdown_grace=config.limits.shutdown_grace,
            channels=self._chats(channels),
        )
        self.chat = cast(ChatService, self.controller.get_channels())
        self.chat.engine.worker.ready.clear()  # until `_load_model` is done
        self._add_team_features()

    def _add_team_features(self) -> None:
        chat, storage = self.chat, self.storage
        self.metrics = Metrics(storage, chat.channels)
        budgets = Budgets(
            storage,
            chat.places,
            chat.outbox,
            chat.tasks,
            budget_for=self._budget_for,
            total=self._config.budget.total,
            switch_model=chat.commands["model"],
        )
        recorder = Recorder(budgets.account_of)
        schedules = Schedules(
            storage, chat.timers, chat.sessions, chat.turns, chat.access, chat.places, chat.outbox
        )
        memory = PlaceMemory(storage, chat.places, chat.access)
        chat.commands |= budgets.commands | schedules.commands | memory.commands
        extensions: list[Extension] = [Situation(), Audit(), recorder, budgets, schedules]
        extensions += [self.metrics, *self._sample_project]
        if self._web:
            extensions.append(TourGuide(chat.outbox, is_touring=self.model == TOUR_MODEL))
        if self._config.repositories:
            from gateway.app.agent.repositories import Repositories

            self.toolbox.repositories = Repositories(self._settings, self._repository_for, chat)
            chat.commands |= self.toolbox.repositories.commands
            extensions += self.toolbox.repositories.extensions
        extensions += [Skills(self._config.skills_folder), memory, NestedInstructions()]
        for extension in extensions:
            chat.engine.extend(extension)
        folders, keep_for = self._settings.folders, self._config.retention.keep_for
        self.upkeep = Upkeep(storage, chat.sessions, chat.timers, folders, keep_for)

    async def problems(self) -> dict[str, str]:
        """Why each part that is not ready is not, for `/readyz`."""
        if not self.chat.engine.presence.is_open:
            return {"gateway": "starting or stopping"}
        return self._broken | await self.chat.problems()

    async def check_sandbox(self) -> None:
        """Warn if no command can run, or stop if the sandbox is required."""
        mode = self.toolbox.sandbox.mode
        if mode != "off" and (why := await Sandbox.probe(self.toolbox.sandbox.backend)):
            if mode == "required":
                raise SettingsError(f"sandbox.mode is required, but {why}")
            log.warning("no command can run: %s", why)

    def announce(self) -> None:
        """Start the background duties, and say what is running."""
        settings, chat = self._settings, self.chat
        chat.tasks.spawn(self._load_model())
        chat.engine.janitor.start(IntervalHandler("retention", SWEEP_SECONDS, self.upkeep.sweep))
        answer_doctors(self.storage, chat.tasks, settings)
        log.info("started with %s on %s", self.model, ", ".join(chat.channels))
        for name, why in self._broken.items():
            log.error("%s is off: %s", name, why)
        if self._web:
            keep_secret(self._web.secret)
            link = self._web.link(url_of(settings.host, settings.port))
            print(f"Open the web chat: {link}", flush=True)

    async def _load_model(self) -> None:
        """Import the model's libraries. Meanwhile messages are stored, and their runs wait."""
        ready = self.chat.engine.worker.ready
        asyncio.get_running_loop().call_later(_LOADING_SECONDS, ready.set)
        try:
            with contextlib.suppress(ModelError):
                await self.chat.engine.catalogue.resolve(self.model)
        finally:
            ready.set()
            if not gc.isenabled():  # the command turned it off for the start
                gc.freeze()
                gc.enable()

    def _chats(self, channels: list[Channel]) -> ChannelsConfig:
        settings, config = self._settings, self._config
        operator = (_OPERATOR,) if self._web else ()
        speech = settings.transcription_model
        return ChannelsConfig(
            channels,
            allowed_users=(*settings.allowed_users, *operator),
            approvers=None if settings.approvers is None else (*settings.approvers, *operator),
            approvals=config.approvals,
            places=config.places,
            people=config.people,
            limits=config.limits,
            pairing=True,
            transcribe=partial(transcribe, settings.env, speech) if speech else None,
        )

    def _table_for(self, place: str) -> PlaceTable | None:
        """A place's table, also after its platform has given the room a new id."""
        table = self.chat.places[place]
        return table if isinstance(table, PlaceTable) else None

    def _repository_for(self, place: str) -> Repository | None:
        return self._config.repository_under(self._table_for(place))

    def _budget_for(self, place: str) -> Budget:
        table = self._table_for(place)
        return self._config.budget.overridden_by(table.budget if table else None)

    def _web_chat(self) -> "WebChannel":
        from channels.web.channel import WebChannel
        from gateway.app.serve.console import GatewayConsole

        folders = self._settings.folders
        console = GatewayConsole(
            self.storage,
            folders,
            self._config,
            commands=self._web_commands,
            tools=lambda: self.chat.engine.tools.known,
            channels=lambda: self.chat.channels,
        )
        return WebChannel(folder=folders.web.parent, waiting=console.waiting, console=console)

    def _web_commands(self) -> Set[str]:
        repositories = self.toolbox.repositories
        if repositories and not self._repository_for(_OPERATOR):
            return self.chat.commands.keys() - repositories.commands.keys()
        return self.chat.commands.keys()


def _platforms(settings: Settings) -> tuple[list[Channel], dict[str, str]]:
    """The channels that are on, and why the others that should be are not."""
    channels, broken = [], {}
    for plugin in enabled_plugins(settings.env):
        try:
            channels.append(plugin.create(settings.env))
        except Misconfigured as error:
            broken[plugin.name] = str(error)
    return channels, broken


def _model(settings: Settings, config: Config, *, may_tour: bool) -> tuple[str, list[ModelGateway]]:
    gateways: list[ModelGateway] = [Providers(settings.env, config.options_by_model)]
    model = settings.model or default_model(settings.env)
    named = config.models | ({"GATEWAY_MODEL": model} if model else {})
    for setting, model_id in named.items():
        try:
            endpoint(settings.env, model_id)
        except ModelError as error:
            raise SettingsError(f"{setting}: {error}") from None
    if model:
        return model, gateways
    if not may_tour:
        raise SettingsError(
            "GATEWAY_MODEL: a real chat needs a model; set it as provider/model with that "
            "provider's key, or run `gateway init`"
        )
    return TOUR_MODEL, [*gateways, TourGateway()]


def _check_prices(config: Config, default: str) -> None:
    for setting, model_id in definition.unpriced(config, default):
        raise SettingsError(
            f"budget.usd_per_day: {model_id} ({setting}) has no known price; "
            "choose another model, or use tokens_per_day"
        )
