"""The `fetch_url` tool: one public page, as text."""

import os
from collections.abc import Iterable
from typing import Annotated
from urllib.parse import urljoin, urlsplit

from pydantic import AfterValidator

from gateway.tools.context import WorkspaceContext
from gateway.tools.grants import Grant
from gateway.tools.network.hosts import Endpoint, HostRules
from gateway.tools.network.routing import Router, refusal_auditor
from gateway.tools.tool import (
    Arguments,
    Block,
    Display,
    Output,
    Reach,
    Tool,
    ToolError,
    as_tool,
)

MAX_REDIRECTS = 10
MAX_URL = 2000  # characters, which any card shows whole


def fetch_tool(listed: Iterable[str] = ()) -> Tool:
    """`fetch_url`. It reaches public hosts, and the private ones that the operator has `listed`."""
    rules = HostRules(listed, any_public=True)

    async def fetch_url(
        url: Annotated[str, AfterValidator(_checked)], context: WorkspaceContext
    ) -> Output:
        """Read a public web page as text."""
        return await _fetch(url, Router(rules, os.environ, refusal_auditor(context)), context)

    return as_tool(
        fetch_url,
        category="other",
        while_planning=True,
        needs_files=False,
        display=_display,
        reach=_reach,
    )


async def _fetch(url: str, router: Router, context: WorkspaceContext) -> Output:
    from gateway.tools.network.download import download  # aiohttp is slow to import

    approved = _site(url)
    for _ in range(MAX_REDIRECTS + 1):
        is_plain = urlsplit(url).scheme == "http"
        page = await download(url, await router.route(Endpoint.in_url(url), plain_http=is_plain))
        if page.location is None:
            text = await context.workspace.keep_output(page.text)
            return Output(f"[{url}: HTTP {page.status}]\n\n{text}", is_error=page.status >= 400)
        try:
            url = _checked(urljoin(url, page.location))
        except ValueError as error:
            raise ToolError(
                f"The page redirects to an address that cannot be read: {error}."
            ) from None
        if _site(url) != approved:
            return Output(f"The page redirects to another host. To follow, fetch {url}")
    raise ToolError(f"The page redirects more than {MAX_REDIRECTS} times.")


def _checked(url: str) -> str:
    url = url.strip()
    if len(url) > MAX_URL or not url.isprintable():
        raise ValueError(f"a URL is one line of at most {MAX_URL} characters")
    Endpoint.in_url(url)
    if "@" in urlsplit(url).netloc:  # it would pass for the host on a card
        raise ValueError("a URL cannot hold a user name or password")
    return url


def _site(url: str) -> str:
    """What one approval covers: a host, with its port unless that is the web's own."""
    return Endpoint.in_url(url).as_entry()


def _display(arguments: Arguments) -> Display:
    url = arguments["url"]
    return Display(
        question=f"Read this page from {_site(url)}?",
        blocks=(Block(url),),
        summary=f"fetch_url {url}",
        detail=url,
    )


def _reach(arguments: Arguments) -> Reach:
    return Reach(grants=(Grant("host", _site(arguments["url"])),))
