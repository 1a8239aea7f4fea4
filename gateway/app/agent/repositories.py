"""Wires what comes with a repository. It is imported only if the settings name one."""

from collections.abc import Callable
from typing import Any

from gateway.app.config.settings import Settings
from gateway.chat.address import place_of
from gateway.chat.request import Handler
from gateway.chat.service import ChatService
from gateway.context import Context
from gateway.operations.folders import Folders
from gateway.team.pull_requests import tools as forge
from gateway.team.pull_requests.reporter import Reporter
from gateway.team.pull_requests.watches import Watches
from gateway.team.repository import IDLE, diff, lifecycle, undo
from gateway.team.repository.branch import CheckoutPaths
from gateway.team.repository.publishing.tool import publish_tool
from gateway.team.repository.remote import Remote
from gateway.team.repository.sync import SYNC_BRANCH
from gateway.team.settings import Repository
from gateway.team.setup.checks import run_checks
from gateway.team.setup.command import setup_command
from gateway.team.setup.extension import Setups
from gateway.team.setup.proposals import PROPOSE_SETUP
from gateway.tools.tool import Tool
from gateway.tools.workspace.workspace import Workspace


def every_tool() -> list[Tool]:
    """All the tools that a repository can bring."""
    return [
        publish_tool(run_checks),
        SYNC_BRANCH,
        PROPOSE_SETUP,
        *forge.TOOLS,
        *undo.Undo.private_tools,
    ]


class Repositories:
    """Checkouts, set-up, publishing and the watch on pull requests, for each place's repository."""

    def __init__(
        self,
        settings: Settings,
        repository_for: Callable[[str], Repository | None],
        chat: ChatService,
    ) -> None:
        self._settings, self._repository_for = settings, repository_for
        self._remotes: dict[Repository, Remote] = {}  # kept, as a forge caches answers and tokens
        storage, outbox, timers = chat.storage, chat.outbox, chat.timers
        checkouts = lifecycle.Lifecycle(storage, outbox, timers, self._paths)
        diffs = diff.Diffs(storage, outbox, timers, chat.channels, self._paths)
        reporter = Reporter(chat.sessions, outbox, chat.turns)
        self._setups = Setups(storage, outbox, chat.tasks)
        self._publish = publish_tool(
            run_checks, Watches(storage, timers, reporter, self._paths).start
        )
        timers.handle(diff.TIMER, diffs.post)
        timers.handle(IDLE, checkouts.remove_if_idle)
        self.extensions = (checkouts, self._setups, undo.Undo(outbox), reporter)
        self.commands: dict[str, Handler] = {
            "diff": diffs.command,
            "undo": undo.command,
            "setup": setup_command,
        }

    def checkout(self, context: Context, **options: Any) -> Workspace | None:
        """The conversation's checkout, if its place has a repository."""
        paths = self._paths(context.resource_id, context.scope)
        return self._setups.checkout(paths, place_of(context.scope), **options) if paths else None

    def tools(self, context: Context) -> list[Tool]:
        """Those of `every_tool` that can be used in the conversation."""
        if not (paths := self._paths(context.resource_id, context.scope)):
            return []
        proposing = [PROPOSE_SETUP] if paths.remote.table.setup is None else []
        return [self._publish, SYNC_BRANCH, *forge.tools_for(paths.remote), *proposing]

    def _paths(self, resource_id: str, scope: str | None) -> CheckoutPaths | None:
        if not (table := self._repository_for(place_of(scope))):
            return None
        folders = self._settings.folders
        if table not in self._remotes:
            # The sandbox shows a checkout at its real path, where git must find its history.
            real = Folders(folders.data.resolve()).repositories
            self._remotes[table] = Remote(table, self._settings.env, real)
        return CheckoutPaths(self._remotes[table], folders.own(resource_id, scope).name)
