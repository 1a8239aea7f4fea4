"""A thread's page, with the cookies and the proxy that belong to it alone."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING

from gateway.tools.network.forwarding import PROXY_STATUS
from gateway.tools.network.proxy import Proxy, advice
from gateway.tools.tool import ToolError

if TYPE_CHECKING:
    from playwright.async_api import Browser, BrowserContext, Page

ACTION_SECONDS = 10
PAGE_SECONDS = 30
BROWSER_SECONDS = 30  # for Chromium itself to answer or to close something


class Tab:
    """Every connection passes the proxy, so redirects, frames, workers and WebSockets are judged
    alike."""

    def __init__(self, context: BrowserContext, proxy: Proxy) -> None:
        self._context, self._proxy = context, proxy
        self._refusals_told = 0
        self.is_closed = False

    @classmethod
    async def open(cls, browser: Browser, proxy: Proxy) -> Tab:
        """A new tab, which takes over `proxy`."""
        try:
            server, username, password = await proxy.listen_on_loopback()
            context = await browser.new_context(
                proxy={
                    "server": server,
                    "username": username,
                    "password": password,
                    "bypass": "<-loopback>",  # or Chromium reaches loopback directly
                },
                accept_downloads=False,
            )
        except BaseException:
            await proxy.aclose()
            raise
        return cls(context, proxy)

    async def goto(self, url: str) -> str:
        """Open a page and describe it."""
        async with self._page() as page:
            response = await page.goto(url)
            if response and response.headers.get("proxy-status") == PROXY_STATUS:
                raise ToolError(response.status_text)
            return await self._describe(page)

    async def snapshot(self) -> str:
        """Describe the page as text."""
        async with self._page() as page:
            return await self._describe(page)

    async def screenshot(self) -> bytes:
        """The page as a PNG."""
        async with self._page() as page:
            return await page.screenshot()

    async def click(self, selector: str) -> str:
        """Click an element, and describe the page that is then in front."""
        async with self._page() as page:
            await page.locator(selector).click()
            return await self._describe(self._context.pages[-1])

    async def type(self, selector: str, text: str) -> str:
        """Replace a field's text and describe the page. A final newline presses Enter."""
        async with self._page() as page:
            await page.locator(selector).fill(text.removesuffix("\n"))
            if text.endswith("\n"):
                await page.locator(selector).press("Enter")
            return await self._describe(page)

    async def disconnect(self) -> None:
        """Close the proxy alone, for when Chromium as a whole is being discarded."""
        self.is_closed = True
        await self._proxy.aclose()

    async def aclose(self) -> None:
        """Close the page and forget its cookies."""
        await self.disconnect()
        await succeeds(self._context.close())

    @asynccontextmanager
    async def _page(self) -> AsyncIterator[Page]:
        """The newest page. Playwright's errors leave as `ToolError`."""
        from playwright.async_api import Error

        context = self._context
        context.set_default_timeout(ACTION_SECONDS * 1000)
        context.set_default_navigation_timeout(PAGE_SECONDS * 1000)
        page = None
        try:
            async with asyncio.timeout(BROWSER_SECONDS + PAGE_SECONDS):
                page = context.pages[-1] if context.pages else await context.new_page()
            # A script that never yields blocks even the calls that have a timeout of their own.
            async with asyncio.timeout(PAGE_SECONDS + ACTION_SECONDS):
                for older in context.pages[:-1]:
                    await older.close()
                yield page
        except Error as error:
            raise ToolError(await self._recover(page, error.message)) from None
        except TimeoutError:
            await self.aclose()
            raise ToolError("The page stopped responding and was closed.") from None

    async def _recover(self, page: Page | None, error: str) -> str:
        """Close the page if it would block the next `goto`, and say what went wrong."""
        if page and "net::ERR_" in error:  # Chromium's error page would interrupt the next `goto`
            await succeeds(page.close())
        elif page and await _is_stuck(page):
            await succeeds(page.close())
            return f"{error.rstrip()}\nThe page was closed."
        if "ERR_TUNNEL" in error:
            return self._new_refusals() or "The page is unreachable, or its host is not allowed."
        return error

    async def _describe(self, page: Page) -> str:
        await page.wait_for_load_state()
        heading = f"{await page.title()}\n{page.url}"
        outline = await page.locator(":root").aria_snapshot()
        return "\n\n".join(filter(None, (heading, outline, self._new_refusals())))

    def _new_refusals(self) -> str:
        refusals = self._proxy.router.refusals
        told, self._refusals_told = self._refusals_told, len(refusals)
        return advice(refusals[told:], how_to_ask=None)


async def succeeds(step: Awaitable[None]) -> bool:
    """Whether a step with a Chromium that may be dead or frozen is done, in time."""
    with suppress(Exception):
        async with asyncio.timeout(BROWSER_SECONDS):
            await step
        return True
    return False


async def _is_stuck(page: Page) -> bool:
    """Whether the page has crashed, or runs a script that never yields."""
    from playwright.async_api import Error

    try:
        async with asyncio.timeout(ACTION_SECONDS):
            await page.evaluate("0")
    except TimeoutError:
        return True
    except Error as error:
        return "crashed" in error.message
    return False
