"""The context of a tool that acts on the session's workspace."""

from dataclasses import dataclass

from gateway.tools.tool import CallContext
from gateway.tools.workspace.workspace import Workspace


@dataclass(frozen=True, kw_only=True)
class WorkspaceContext(CallContext):
    """It stands apart from `CallContext` because a workspace is itself made of tools."""

    workspace: Workspace
