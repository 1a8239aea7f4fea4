"""Keeps apart the people and conversations for which a channel's resolver opens sessions."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from gateway.tools.browser.browser import Browser
from gateway.tools.workspace.workspace import Workspace


@dataclass
class Overrides:
    """What one person's run is given in place of the session's own. No row can hold all of it."""

    request_context: dict[str, Any] = field(default_factory=dict)
    workspace: Workspace | None = None
    browser: Browser | None = None


@dataclass
class Resolution:
    """One call of a resolver, for one message or click."""

    scope: str | None
    passed: Overrides = field(default_factory=Overrides)
    is_over: bool = False  # a task that the resolver started may outlive it


_current: ContextVar[Resolution | None] = ContextVar("resolution", default=None)


@contextmanager
def resolving(scope: str | None) -> Iterator[Overrides]:
    """Within this, `create_session` defaults to `scope`, so conversations share no thread.

    Its request context, workspace and browser go into what this yields, and not onto the session,
    where they would reach other people's runs.
    """
    token = _current.set(resolution := Resolution(scope))
    try:
        yield resolution.passed
    finally:
        resolution.is_over = True
        _current.reset(token)


def current() -> Resolution | None:
    """The resolver call that this code runs in."""
    resolution = _current.get()
    return None if resolution is None or resolution.is_over else resolution
