"""A `Browser` on Chromium, driven by Playwright."""

from __future__ import annotations

import asyncio
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from gateway.extras import missing
from gateway.models.messages import File
from gateway.tools.browser.tab import Tab, succeeds
from gateway.tools.network.hosts import Endpoint, HostRules
from gateway.tools.network.proxy import LocalConnector, Proxy
from gateway.tools.network.routing import Router
from gateway.tools.tool import ToolError

if TYPE_CHECKING:
    from playwright.async_api import Browser, Playwright

MAX_TABS = 8
START_SECONDS = 180

_FLAGS = (
    # These close the ways round the proxy: Chromium's own traffic, and WebRTC's UDP.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
)


class _TabKey(NamedTuple):
    thread_id: str
    is_own: bool  # the tab is for the thread's own servers, and not for the web


class PlaywrightBrowser:
    """Starts on first use. It reaches public hosts, and the private ones in `allowed_hosts`."""

    def __init__(
        self, allowed_hosts: Iterable[str] = (), executable: Path | str | None = None
    ) -> None:
        if find_spec("playwright") is None:
            raise ImportError(missing("browser"))
        self.rules = HostRules(allowed_hosts, any_public=True)
        if wildcards := [str(one) for one in self.rules.patterns if one.is_wildcard]:
            raise ValueError(f"An allowed host is `host` or `host:port`, not {wildcards[0]!r}")
        self._executable = executable
        self._driver: Playwright | None = None
        self._browser: Browser | None = None
        self._tabs: dict[_TabKey, Tab] = {}  # the longest unused comes first
        self._opening = asyncio.Lock()

    async def goto(self, thread_id: str, url: str) -> str:
        """Open a page on the web and describe it."""
        try:
            endpoint = Endpoint.in_url(url := url.strip())
        except ValueError:
            raise ToolError("Only http:// and https:// addresses can be opened.") from None
        # The tab's proxy decides. Asking first gives the model the reason for a refusal.
        await Router(self.rules, os.environ).route(endpoint, plain_http=url[:5].lower() == "http:")
        tab = await self._tab(_TabKey(thread_id, False), Router(self.rules, os.environ))
        return await tab.goto(url)

    async def goto_own(
        self, thread_id: str, url: str, router: Router, servers: LocalConnector
    ) -> str:
        """Open a page of the thread's own `servers`, in a tab that otherwise obeys `router`."""
        return await (await self._tab(_TabKey(thread_id, True), router, servers)).goto(url)

    def shows_own(self, thread_id: str) -> bool:
        """Whether the thread's current page was opened by `goto_own`."""
        return self._current(thread_id).is_own

    async def close_own(self, thread_id: str) -> None:
        """Close the tab that `goto_own` opened, if there is one."""
        if tab := self._tabs.pop(_TabKey(thread_id, True), None):
            await tab.aclose()

    async def snapshot(self, thread_id: str) -> str:
        """Describe the page as text."""
        return await (await self._tab(self._current(thread_id))).snapshot()

    async def screenshot(self, thread_id: str) -> File:
        """A picture of the page."""
        tab = await self._tab(self._current(thread_id))
        return File("screenshot.png", await tab.screenshot(), "image/png")

    async def click(self, thread_id: str, selector: str) -> str:
        """Click an element and describe the page."""
        return await (await self._tab(self._current(thread_id))).click(selector)

    async def type(self, thread_id: str, selector: str, text: str) -> str:
        """Replace a field's text and describe the page."""
        return await (await self._tab(self._current(thread_id))).type(selector, text)

    async def aclose(self) -> None:
        """End Chromium. It starts again on the next use."""
        async with self._opening:
            await self._discard()

    def _current(self, thread_id: str) -> _TabKey:
        used = (key for key in reversed(self._tabs) if key.thread_id == thread_id)
        return next(used, _TabKey(thread_id, False))

    async def _tab(
        self, key: _TabKey, router: Router | None = None, servers: LocalConnector | None = None
    ) -> Tab:
        """The tab under `key`. If there is none, one is opened with `router`."""
        api = await asyncio.to_thread(import_module, "playwright.async_api")
        try:
            # Cancelled halfway, this would leave a process or a tab that nothing closes.
            return await asyncio.shield(self._find_or_open(key, router, servers))
        except TimeoutError:
            raise ToolError("The browser did not start in time.") from None
        except api.Error as error:
            raise ToolError(error.message) from None

    async def _find_or_open(
        self, key: _TabKey, router: Router | None, servers: LocalConnector | None
    ) -> Tab:
        async with self._opening, asyncio.timeout(START_SECONDS):
            if self._driver and not (self._browser and await succeeds(_ping(self._browser))):
                await self._discard()
            tab = self._tabs.pop(key, None)
            if tab is None or tab.is_closed:
                if router is None:
                    raise ToolError("No page is open. Use browser_goto first.")
                self._browser = self._browser or await self._launch()
                if len(self._tabs) >= MAX_TABS:
                    await self._tabs.pop(next(iter(self._tabs))).aclose()
                tab = await Tab.open(self._browser, Proxy(router, servers))
            self._tabs[key] = tab
            return tab

    async def _discard(self) -> None:
        """Chromium and Playwright's driver may each be dead or frozen."""
        browser, driver, self._browser, self._driver = self._browser, self._driver, None, None
        while self._tabs:
            await self._tabs.popitem()[1].disconnect()
        if browser:
            await succeeds(browser.close())
        if driver:
            await succeeds(driver.stop())

    async def _launch(self) -> Browser:
        from playwright.async_api import Error, async_playwright

        self._driver = self._driver or await async_playwright().start()
        launch = partial(
            self._driver.chromium.launch,
            executable_path=self._executable or shutil.which("chromium"),
            args=_FLAGS,
            env={name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ},
        )
        with suppress(Error):  # Chromium's own sandbox does not start as root or in most containers
            return await launch(chromium_sandbox=True)
        return await launch()


async def _ping(browser: Browser) -> None:
    """`is_connected` stays true when Chromium freezes, or Playwright's driver dies."""
    await (await browser.new_browser_cdp_session()).detach()
