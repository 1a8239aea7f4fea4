"""A workspace that is a conversation's checkout."""

from dataclasses import replace
from typing import Any

from gateway.team.repository.branch import Home
from gateway.tools.sandbox import Sandbox
from gateway.tools.workspace import Workspace


class Checkout(Workspace):
    def __init__(self, home: Home, *, sandbox: Sandbox, **options: Any) -> None:
        with_history = replace(sandbox, read_only=(*sandbox.read_only, *home.stores))
        super().__init__(home.name, home.root, sandbox=with_history, **options)
        self.home = home

    async def init(self) -> None:
        """A platform is waiting for its acknowledgement, so the files come when a run begins."""
        self.is_ready = True
