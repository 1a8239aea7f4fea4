"""The AgentController and the gateway around it. These names are the public library.

Each is imported when first used, so that a command or a channel pays only for what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gateway._public import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        if name[0].isupper() or name in ("__all__", "as_tool", "keep_secret"):
            return getattr(import_module("gateway._public"), name)
        raise AttributeError(f"module 'gateway' has no attribute {name!r}")
