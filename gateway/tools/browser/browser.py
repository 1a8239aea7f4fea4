"""The browser as an agent sees it."""

from typing import Protocol

from gateway.models.messages import File
from gateway.tools.tool import CallContext, Tool, as_tool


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


def browser_tools(browser: Browser) -> list[Tool]:
    """The tools that drive `browser`."""

    async def browser_snapshot(context: CallContext) -> str:
        """Read the open page."""
        return await browser.snapshot(context.thread_id)

    async def browser_screenshot(context: CallContext) -> File:
        """View the open page."""
        return await browser.screenshot(context.thread_id)

    async def browser_goto(url: str, context: CallContext) -> str:
        """Open a web page."""
        return await browser.goto(context.thread_id, url)

    async def browser_click(selector: str, context: CallContext) -> str:
        """Click an element. `selector` is CSS, text=Save or role=button[name="Save"]."""
        return await browser.click(context.thread_id, selector)

    async def browser_type(selector: str, text: str, context: CallContext) -> str:
        """Fill a field. A final newline presses Enter."""
        return await browser.type(context.thread_id, selector, text)

    return [
        as_tool(browser_snapshot, category="read", read_only=True),
        as_tool(browser_screenshot, category="read", read_only=True),
        as_tool(browser_goto, category="other", while_planning=True, display="url"),
        as_tool(browser_click, category="other", display="selector"),
        as_tool(browser_type, category="other", display="selector"),
    ]
