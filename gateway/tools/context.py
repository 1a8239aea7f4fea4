"""The context of a tool that acts on the session's workspace."""

from dataclasses import dataclass

from gateway.tools.tool import CallContext
from gateway.tools.workspace.workspace import Workspace


@dataclass(frozen=True, kw_only=True)
class WorkspaceContext(CallContext):
    """A `CallContext` with the workspace. `tool.py` cannot define it: workspaces import that."""

    workspace: Workspace
