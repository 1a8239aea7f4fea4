"""A `Browser` on Chromium, driven by Playwright."""

from __future__ import annotations

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Awaitable, Iterable
from contextlib import asynccontextmanager, suppress
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from gateway.extras import missing
from gateway.models.messages import File
from gateway.tools.network.egress import Egress
from gateway.tools.tool import ToolError

if TYPE_CHECKING:
    from playwright.async_api import Browser, BrowserContext, Page, Playwright

MAX_CONTEXTS = 8
ACTION_SECONDS = 10
PAGE_SECONDS = 30
BROWSER_SECONDS = 30  # for Chromium itself to answer or to close something
START_SECONDS = 180

_FLAGS = (
    # These close the ways round the proxy: Chromium's own traffic, and WebRTC's UDP.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
)


class PlaywrightBrowser:
    """Starts on first use. It reaches public hosts, and the private ones in `allowed_hosts`."""

    def __init__(
        self, allowed_hosts: Iterable[str] = (), executable: Path | str | None = None
    ) -> None:
        if find_spec("playwright") is None:
            raise ImportError(missing("browser"))
        self._egress = Egress(allowed_hosts)
        self._executable = executable
        self._driver: Playwright | None = None
        self._browser: Browser | None = None
        self._contexts: dict[str, BrowserContext] = {}  # the longest unused comes first
        self._opening = asyncio.Lock()

    async def goto(self, thread_id: str, url: str) -> str:
        parts = urlsplit(url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ToolError("Only http:// and https:// addresses can be opened.")
        # The proxy decides; asking it first gives the model the reason for a refusal.
        port = parts.port or (443 if parts.scheme == "https" else 80)
        await self._egress.addresses(parts.hostname, port)
        async with self._page(thread_id, create=True) as page:
            await page.goto(parts.geturl())
            return await _describe(page)

    async def snapshot(self, thread_id: str) -> str:
        async with self._page(thread_id) as page:
            return await _describe(page)

    async def screenshot(self, thread_id: str) -> File:
        async with self._page(thread_id) as page:
            return File("screenshot.png", await page.screenshot(), "image/png")

    async def click(self, thread_id: str, selector: str) -> str:
        async with self._page(thread_id) as page:
            await page.locator(selector).click()
            return await _describe(page.context.pages[-1])

    async def type(self, thread_id: str, selector: str, text: str) -> str:
        async with self._page(thread_id) as page:
            await page.locator(selector).fill(text.removesuffix("\n"))
            if text.endswith("\n"):
                await page.locator(selector).press("Enter")
            return await _describe(page)

    async def aclose(self) -> None:
        async with self._opening:
            await self._discard()
            await self._egress.aclose()

    @asynccontextmanager
    async def _page(self, thread_id: str, *, create: bool = False) -> AsyncIterator[Page]:
        """The thread's newest tab. Playwright's errors leave as `ToolError`."""
        api = await asyncio.to_thread(import_module, "playwright.async_api")
        try:
            # Cancelled halfway, it would leave a process or a context that nothing closes.
            page = await asyncio.shield(self._newest(thread_id, create))
            try:
                # A script that never yields blocks even the calls that have a timeout of their own.
                async with asyncio.timeout(PAGE_SECONDS + ACTION_SECONDS):
                    for older in page.context.pages[:-1]:
                        await older.close()
                    yield page
            except api.Error as error:
                if "net::ERR_" in error.message:  # its error page would interrupt the next `goto`
                    await _tried(page.close())
                elif await _is_stuck(page):
                    await _tried(page.close())
                    raise ToolError(f"{error.message.rstrip()}\nThe page was closed.") from None
                raise
        except TimeoutError:
            if stuck := self._contexts.pop(thread_id, None):
                await _tried(stuck.close())
            raise ToolError("The page stopped responding and was closed.") from None
        except api.Error as error:
            if "ERR_SOCKS" in error.message:
                raise ToolError("The page is unreachable, or leads to a private address.") from None
            raise ToolError(error.message) from None

    async def _newest(self, thread_id: str, create: bool) -> Page:
        async with self._opening, asyncio.timeout(START_SECONDS):
            if self._driver and not (self._browser and await _tried(_ping(self._browser))):
                await self._discard()
            context = await self._context(thread_id, create)
            return context.pages[-1] if context.pages else await context.new_page()

    async def _discard(self) -> None:
        """Either process may be dead or frozen."""
        browser, driver, self._browser, self._driver = self._browser, self._driver, None, None
        self._contexts.clear()
        if browser:
            await _tried(browser.close())
        if driver:
            await _tried(driver.stop())

    async def _context(self, thread_id: str, create: bool) -> BrowserContext:
        context = self._contexts.pop(thread_id, None)
        if context is None:
            if not create:
                raise ToolError("No page is open. Use browser_goto first.")
            self._browser = self._browser or await self._launch()
            if len(self._contexts) >= MAX_CONTEXTS:
                await self._contexts.pop(next(iter(self._contexts))).close()
            context = await self._browser.new_context(
                # Chromium reaches loopback directly unless told not to.
                proxy={"server": await self._egress.start(), "bypass": "<-loopback>"},
                accept_downloads=False,
            )
        context.set_default_timeout(ACTION_SECONDS * 1000)
        context.set_default_navigation_timeout(PAGE_SECONDS * 1000)
        self._contexts[thread_id] = context
        return context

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


async def _tried(step: Awaitable[None]) -> bool:
    """Whether it was done, in time."""
    with suppress(Exception):
        async with asyncio.timeout(BROWSER_SECONDS):
            await step
        return True
    return False


async def _ping(browser: Browser) -> None:
    """`is_connected` stays true when Chromium freezes, or Playwright's driver dies."""
    await (await browser.new_browser_cdp_session()).detach()


async def _is_stuck(page: Page) -> bool:
    """A tab that has crashed, or whose script never yields, opens no other page."""
    from playwright.async_api import Error

    try:
        async with asyncio.timeout(ACTION_SECONDS):
            await page.evaluate("0")
    except TimeoutError:
        return True
    except Error as error:
        return "crashed" in error.message
    return False


async def _describe(page: Page) -> str:
    await page.wait_for_load_state()
    return f"{await page.title()}\n{page.url}\n\n{await page.locator(':root').aria_snapshot()}"
