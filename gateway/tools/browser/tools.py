"""The browser's tools. Their docstrings are sent with every request, so they are short."""

import os
from functools import partial

from gateway.models.messages import File
from gateway.tools.browser.browser import Browser
from gateway.tools.browser.playwright import PlaywrightBrowser
from gateway.tools.network.hosts import Endpoint, HostRules
from gateway.tools.network.routing import Router, refusal_auditor
from gateway.tools.tool import Arguments, CallContext, Output, Reach, Tool, ToolError, as_tool
from gateway.tools.workspace.workspace import Workspace


class BrowserTools:
    """Drives `browser` for one thread, whose own servers run in `workspace`."""

    def __init__(self, browser: Browser, workspace: Workspace, thread_id: str) -> None:
        self._browser, self._workspace, self._thread_id = browser, workspace, thread_id
        # Only our own browser can be led into a sandbox's network.
        self._ours = browser if isinstance(browser, PlaywrightBrowser) else None

    def tools(self) -> list[Tool]:
        """The five tools. On a page of the thread's own server, those that act are contained."""
        workspace = self._workspace
        can_contain = (
            bool(self._ours) and not workspace.is_shared and workspace.sandbox.can_filter_hosts
        )
        acting = partial(
            as_tool,
            category="other",
            covered_as="browsing its own servers" if can_contain else None,
        )
        return [
            as_tool(self.browser_snapshot, category="read", read_only=True),
            as_tool(self.browser_screenshot, category="read", read_only=True),
            acting(self.browser_goto, while_planning=True, display="url", reach=self._reach_of_url),
            acting(self.browser_click, display="selector", reach=self._reach_of_page),
            acting(self.browser_type, display="selector", reach=self._reach_of_page),
        ]

    async def browser_snapshot(self) -> str:
        """Read the open page."""
        return await self._browser.snapshot(self._thread_id)

    async def browser_screenshot(self) -> File | Output:
        """View the open page."""
        picture = await self._browser.screenshot(self._thread_id)
        if self._workspace.is_shared:
            return picture
        path = await self._workspace.save_upload(picture.name, picture.data)
        return Output(f"The screenshot is attached, and saved as {path}.", files=(picture,))

    async def browser_goto(self, url: str, context: CallContext) -> str:
        """Open a web page, or your background server at http://localhost:PORT."""
        thread_id, workspace = self._thread_id, self._workspace
        if not (self._ours and (endpoint := self._own_endpoint(url))):
            return await self._browser.goto(thread_id, url)
        connect = partial(workspace.servers.connect, thread_id)
        try:
            (await connect(endpoint.port))[1].close()
        except OSError:
            raise ToolError(f"None of your background commands listens on {endpoint}.") from None
        if not self._ours.shows_own(thread_id):
            await context.run.hold(partial(self._ours.close_own, thread_id))
        router = Router(HostRules(workspace.sandbox.hosts), os.environ, refusal_auditor(context))
        return await self._ours.goto_own(thread_id, url.strip(), router, connect)

    async def browser_click(self, selector: str) -> str:
        """Click an element. `selector` is CSS, text=Save or role=button[name="Save"]."""
        return await self._browser.click(self._thread_id, selector)

    async def browser_type(self, selector: str, text: str) -> str:
        """Fill a field. A final newline presses Enter."""
        return await self._browser.type(self._thread_id, selector, text)

    def _own_endpoint(self, url: str) -> Endpoint | None:
        """Where `url` leads, if it means one of the thread's servers."""
        try:
            endpoint = Endpoint.in_url(url.strip())
        except ValueError:
            return None
        is_serving = self._workspace.servers.is_running(self._thread_id)
        return endpoint if endpoint.is_loopback and is_serving else None

    def _reach_of_url(self, arguments: Arguments) -> Reach:
        ours, endpoint = self._ours, self._own_endpoint(arguments["url"])
        # If the servers ended just now, an address in `allowed_hosts` would open the gateway's.
        return Reach(contained=bool(ours and endpoint and not ours.rules.allows_private(endpoint)))

    def _reach_of_page(self, _: Arguments) -> Reach:
        return Reach(contained=bool(self._ours and self._ours.shows_own(self._thread_id)))
