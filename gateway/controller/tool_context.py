"""What the controller tells a tool about its call."""

from dataclasses import dataclass

from gateway.controller.core.lease import RunLease
from gateway.controller.session import Session
from gateway.tools.context import WorkspaceContext


@dataclass(frozen=True, kw_only=True)
class ToolContext(WorkspaceContext):
    """A tool's parameter of this type is filled in by the controller, and hidden from the model."""

    session: Session
    lease: RunLease  # for the tools of extensions; no part of the library's interface
