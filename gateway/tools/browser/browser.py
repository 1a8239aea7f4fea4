"""What a browser must do for the agent to drive it."""

from typing import Protocol

from gateway.models.messages import File


class Browser(Protocol):
    """Each thread has its own page and cookies. A `ToolError`'s text reaches the model."""

    async def goto(self, thread_id: str, url: str) -> str:
        """Open a page and describe it."""

    async def snapshot(self, thread_id: str) -> str:
        """Describe the page as text."""

    async def screenshot(self, thread_id: str) -> File:
        """A picture of the page."""

    async def click(self, thread_id: str, selector: str) -> str:
        """Click an element and describe the page."""

    async def type(self, thread_id: str, selector: str, text: str) -> str:
        """Replace a field's text and describe the page."""
