"""Files to and from Slack's own hosts."""

import io
import re

import aiohttp
from yarl import URL

from channels.slack.api import Api
from channels.slack.errors import refusal, translated
from gateway.chat.port import (
    Attachment,
    Conversation,
    OutcomeUnknown,
    Rejected,
    TooLarge,
    Unavailable,
    Upload,
    read_at_most,
)
from gateway.proxies import proxy_for

_SLACK_HOST = re.compile(r"([a-z0-9-]+\.)*slack(-gov|-edge|-files)?\.com")
_TRANSFER = aiohttp.ClientTimeout(total=300, connect=10, sock_read=30)
_MOST_REDIRECTS = 3


def trusted_url(address: str, api_url: URL, base: URL | None = None) -> URL:
    """`address`, if it is at Slack or where the operator said the API is. No I/O."""
    try:
        url = base.join(URL(address)) if base else URL(address)
        origin = (url.scheme, url.host, url.port)
    except ValueError:
        raise Rejected("the file's address is malformed") from None
    at_slack = (url.scheme, url.port) == ("https", 443) and _SLACK_HOST.fullmatch(url.host or "")
    if url.user or not (at_slack or origin == (api_url.scheme, api_url.host, api_url.port)):
        raise Rejected("the file is not on one of Slack's hosts")
    return url


async def download(api: Api, attachment: Attachment, most: int) -> bytes:
    """The file's content. The token goes only to the first host, never after a redirect."""
    if attachment.size > most:
        raise TooLarge(most)
    address = attachment.ref
    if address.isalnum():
        address = (await api.call("files.info", file=address))["file"].get("url_private", "")
    url = first = trusted_url(address, api.url)
    token = {"Authorization": f"Bearer {api.client.token}"}
    for _ in range(_MOST_REDIRECTS + 1):
        with translated("a download"):
            async with api.http.get(
                url,
                headers=token if url.origin() == first.origin() else None,
                allow_redirects=False,
                proxy=proxy_for(str(url)),
                timeout=_TRANSFER,
            ) as response:
                if response.status not in (301, 302, 303, 307, 308):
                    return await _read(response, attachment, most)
                url = trusted_url(response.headers.get("Location", ""), api.url, url)
    raise Rejected("Slack redirected the download too often")


async def _read(response: aiohttp.ClientResponse, attachment: Attachment, most: int) -> bytes:
    if response.status != 200:
        raise refusal("a download", response.status, response.headers)
    # A token that may not read the file gets the sign-in page, with status 200.
    is_page = response.content_type == "text/html" and not response.content_disposition
    if is_page and attachment.media_type != "text/html":
        raise Rejected("Slack withheld the file: the app needs the scope files:read")
    return await read_at_most(response.content.iter_any(), most)


async def upload(api: Api, to: Conversation, file: Upload) -> None:
    """Reserve an address, send the bytes there, then share the file."""
    if not file.data:
        raise Rejected("Slack takes no empty files")
    try:
        slot = await api.call(
            "files.getUploadURLExternal", filename=file.name, length=len(file.data)
        )
        url = trusted_url(slot["upload_url"], api.url)
        with translated("an upload"):
            async with api.http.post(
                url,
                data=io.BytesIO(file.data),
                allow_redirects=False,
                proxy=proxy_for(str(url)),
                timeout=_TRANSFER,
            ) as response:
                if response.status != 200:
                    raise refusal("an upload", response.status, response.headers)
    except OutcomeUnknown as error:  # nobody sees the file before the last step
        raise Unavailable(str(error)) from None
    await api.call(
        "files.completeUploadExternal",
        files=[{"id": slot["file_id"], "title": file.name}],
        channel_id=to.room,
        thread_ts=to.thread or None,
    )
