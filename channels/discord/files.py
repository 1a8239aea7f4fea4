"""Fetches attachments, from Discord's own hosts and without the bot's token."""

import aiohttp
from yarl import URL

from channels.discord import errors, inbound
from channels.discord.api import Api
from channels.discord.history import MESSAGE
from gateway.chat.port import Attachment, Rejected, TooLarge, Unavailable, read_at_most
from gateway.proxies import proxy_for

_CDN = {("https", "cdn.discordapp.com", 443), ("https", "media.discordapp.net", 443)}
_TIMEOUT = aiohttp.ClientTimeout(total=120, connect=10)


async def download(api: Api, attachment: Attachment, most: int) -> bytes:
    """The file's content. `TooLarge` past `most` bytes."""
    if attachment.size > most:
        raise TooLarge(most)
    link = _trusted(attachment.ref, api.url)
    if (data := await _fetch(api, link, most)) is not None:
        return data
    # Links are signed and expire. Reading the message again gives fresh ones.
    channel_id, _, message_id = link.fragment.partition("/")
    message = await api.read(MESSAGE, channel_id=channel_id, message_id=message_id)
    for file in inbound.attachments(message):
        if URL(file.ref).path == link.path:
            data = await _fetch(api, _trusted(file.ref, api.url), most)
    if data is None:
        raise Rejected("the file is no longer on Discord")
    return data


def _trusted(ref: str, api_url: URL) -> URL:
    try:
        link = URL(ref)
    except ValueError:
        raise Rejected("the file has no valid address") from None
    if (link.scheme, link.host, link.port) in {*_CDN, (api_url.scheme, api_url.host, api_url.port)}:
        return link
    raise Rejected("the file is not on Discord's own hosts")


async def _fetch(api: Api, link: URL, most: int) -> bytes | None:
    """None if the link no longer works."""
    try:
        async with api.http.get(
            link, allow_redirects=False, proxy=proxy_for(str(link)), timeout=_TIMEOUT
        ) as reply:
            if reply.status == 429 or reply.status >= 500:
                raise Unavailable(f"Discord's file host answered with HTTP {reply.status}")
            if reply.status != 200:
                return None
            return await read_at_most(reply.content.iter_any(), most)
    except (aiohttp.ClientError, OSError) as error:
        raise errors.broken(error) from None
