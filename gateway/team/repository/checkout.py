"""A workspace that is a conversation's checkout."""

from dataclasses import replace
from typing import Any

from gateway.team.repository.branch import CheckoutPaths
from gateway.tools.sandbox.sandbox import Sandbox
from gateway.tools.workspace.workspace import Workspace


class Checkout(Workspace):
    def __init__(self, paths: CheckoutPaths, *, sandbox: Sandbox, **options: Any) -> None:
        with_history = replace(sandbox, read_only=(*sandbox.read_only, *paths.stores))
        super().__init__(paths.name, paths.root, sandbox=with_history, **options)
        self.paths = paths

    async def init(self) -> None:
        """A platform is waiting for its acknowledgement, so the files come when a run begins."""
        self.is_ready = True
