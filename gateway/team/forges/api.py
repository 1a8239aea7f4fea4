"""The HTTP client under every adapter: tokens, errors, rate limits, paging and cached answers."""

import asyncio
import json
import time
import zlib
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeVar
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from gateway.masking import keep_secret, mask
from gateway.team.forges.port import (
    ForgeError,
    NotFound,
    RateLimited,
    Refused,
    Rejected,
    Site,
    Unavailable,
)

Json = Any
Query = Mapping[str, str | int]
_T = TypeVar("_T")

_TIMEOUT = aiohttp.ClientTimeout(total=60, connect=10, sock_read=20)
_MAX_BYTES = 16 << 20  # of one answer
_LOG_BYTES = 64 << 10
_CACHE_BYTES = 16 << 20
_CACHE_ENTRIES = 5000
_MAX_PAGES = 100
_MAX_REDIRECTS = 5
_SHORT_WAIT = 5  # a rate limit of up to this many seconds is waited out
_USUAL_WAIT = 60  # GitHub's advice for a limit that names no time
_LONGEST_WAIT = 3600


class Credentials(Protocol):
    """Where an adapter's token comes from."""

    source: str  # the variable that an operator should look at when the forge refuses

    async def token(self) -> str:
        """A token that is valid now."""

    def discard(self) -> bool:
        """Drop a token that the forge refused. True if `token` will then give another."""


class Token:
    """A token that the operator made."""

    def __init__(self, value: str, source: str) -> None:
        keep_secret(value)
        self._value, self.source = value, source

    async def token(self) -> str:
        """Always the same one."""
        return self._value

    def discard(self) -> bool:
        """There is no other."""
        return False


@dataclass(frozen=True, slots=True)
class _Answer:
    status: int
    headers: Mapping[str, str]
    body: bytes
    next_page: URL | None


class _Cache:
    """The answers that were used last. They are compressed: GitHub's are large, and repetitive."""

    def __init__(self) -> None:
        self._answers: OrderedDict[URL, _Answer] = OrderedDict()
        self._bytes = 0

    def get(self, url: URL) -> _Answer | None:
        if not (kept := self._answers.get(url)):
            return None
        self._answers.move_to_end(url)
        return replace(kept, body=zlib.decompress(kept.body))

    def put(self, url: URL, answer: _Answer) -> None:
        if replaced := self._answers.pop(url, None):
            self._bytes -= len(replaced.body)
        if "ETag" in answer.headers:
            headers = {name: answer.headers.get(name, "") for name in ("ETag", "X-Total-Count")}
            kept = replace(answer, headers=headers, body=zlib.compress(answer.body, 1))
            self._answers[url] = kept
            self._bytes += len(kept.body)
        while self._bytes > _CACHE_BYTES or len(self._answers) > _CACHE_ENTRIES:
            self._bytes -= len(self._answers.popitem(last=False)[1].body)


class Api:
    """Requests to one forge. The token goes to the origin of `site.api_url` and nowhere else.

    A `parse` function turns JSON into a record. If it fails, the answer counts as unusable.
    """

    def __init__(
        self,
        site: Site,
        credentials: Credentials,
        headers: Mapping[str, str],
        page_size: tuple[str, int],
    ) -> None:
        """`page_size` is the query parameter that sets it, and the largest value allowed."""
        self._site, self._credentials, self._page_size = site, credentials, page_size
        self._headers = {"Accept": "application/json", "User-Agent": "threadgate", **headers}
        self._cache = _Cache()
        self._paused_until = self._scarce_until = 0.0

    @property
    def is_near_limit(self) -> bool:
        """Whether less than a quarter of the rate limit is left."""
        return time.time() < self._scarce_until

    async def get(self, path: str, parse: Callable[[Json], _T], query: Query | None = None) -> _T:
        """Read one answer."""
        answer = await self._get(self._url(path, query))
        with self._parsing():
            return parse(json.loads(answer.body))

    async def all(
        self, path: str, parse: Callable[[Json], _T], query: Query | None = None, under: str = ""
    ) -> list[_T]:
        """Read every page of a list. `under` is its key, if the answer is an object."""
        parameter, size = self._page_size
        url = self._url(path, {**(query or {}), parameter: size})
        found: list[_T] = []
        for number in range(2, _MAX_PAGES + 2):
            answer = await self._get(url)
            with self._parsing():
                page = json.loads(answer.body)
                items = (page[under] if under else page) or []
                found += map(parse, items)
                total = answer.headers.get("X-Total-Count")
                # Some of Gitea's lists have a total and no link. And a cached last page that
                # was full stays valid, links and all, when another page begins after it.
                has_more = len(found) < int(total) if total else len(items) == size
            if not (items and (answer.next_page or has_more)):
                return found
            # Only a link's query is used: behind a proxy its host may not be the forge's own.
            url = url.update_query(answer.next_page.query if answer.next_page else {"page": number})
        raise Rejected(f"{self._site.name} lists more than {len(found)} entries there.")

    async def send(self, method: str, path: str, body: Json, parse: Callable[[Json], _T]) -> _T:
        """Write something. `path` may be a whole URL on the API's origin."""
        answer = await self._request(method, self._url(path), {}, body)
        with self._parsing():
            return parse(json.loads(answer.body))

    async def text(self, path: str, accept: str = "text/plain", *, tail: bool = False) -> str:
        """Read a diff's beginning, or with `tail` a log's end."""
        answer = await self._request("GET", self._url(path), {"Accept": accept}, tail=tail)
        return answer.body.decode(errors="replace")

    def _url(self, path: str, query: Query | None = None) -> URL:
        with self._parsing():
            whole = self._site.api_url + path if path.startswith("/") else path
            # Marked as encoded, or the %2F in a GitLab project's path would not survive.
            return URL(whole, encoded=True).with_query(query)

    async def _get(self, url: URL) -> _Answer:
        """A conditional request, where the forge gave an ETag. GitHub does not count a 304."""
        known = self._cache.get(url)
        condition = {"If-None-Match": known.headers["ETag"]} if known else {}
        answer = await self._request("GET", url, condition)
        if known and answer.status == 304:
            return known
        self._cache.put(url, answer)
        return answer

    async def _request(
        self,
        method: str,
        url: URL,
        headers: Mapping[str, str],
        body: Json = None,
        *,
        tail: bool = False,
    ) -> _Answer:
        """Repeats once, after a short rate limit or with a new token. Neither had any effect."""
        for is_last in (False, True):
            if (wait := self._paused_until - time.time()) > _SHORT_WAIT:
                raise self._rate_limited()
            await asyncio.sleep(wait)
            answer = await self._exchange(method, url, headers, body, tail)
            is_limited = self._note_limit(answer)
            if answer.status < 400:
                return answer
            if is_last or not (
                is_limited or (answer.status == 401 and self._credentials.discard())
            ):
                break
        raise self._rate_limited() if is_limited else self._error(answer)

    async def _exchange(
        self, method: str, url: URL, headers: Mapping[str, str], body: Json, tail: bool
    ) -> _Answer:
        """Follows redirects. Only a log may come from another host, which gets no token."""
        token, name = await self._credentials.token(), self._site.name
        try:
            async with aiohttp.ClientSession(timeout=_TIMEOUT) as session:
                for _ in range(_MAX_REDIRECTS):
                    sent = {**self._headers, **headers}
                    if url.origin() == URL(self._site.api_url).origin():
                        sent["Authorization"] = f"Bearer {token}"
                    elif not tail:
                        raise Rejected(f"{name} redirects to {url.origin()}. Check api_url.")
                    async with session.request(
                        method,
                        url,
                        headers=sent,
                        json=body,
                        allow_redirects=False,
                        proxy=_proxy(url),
                    ) as response:
                        if response.status not in (301, 302, 303, 307, 308):
                            return await _read(response, tail)
                        url = url.join(URL(response.headers.get("Location", ""), encoded=True))
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            raise Unavailable(f"{name} gave no answer ({type(error).__name__}).") from None
        raise Unavailable(f"{name} redirects without end.")

    def _note_limit(self, answer: _Answer) -> bool:
        """Pause for as long as the forge asks. True if this request was itself turned away."""

        def header(name: str) -> str:
            return answer.headers.get(name) or answer.headers.get(f"X-{name}", "")

        retry_after, reset = header("Retry-After"), header("RateLimit-Reset")
        left, limit = header("RateLimit-Remaining"), header("RateLimit-Limit")
        if all(map(str.isdecimal, (left, limit, reset))):
            self._scarce_until = int(reset) if 4 * int(left) < int(limit) else 0
        is_spent = left == "0"
        is_limited = answer.status == 429 or (
            answer.status == 403
            and (is_spent or bool(retry_after) or b"rate limit" in answer.body.lower())
        )
        if is_limited and retry_after.isdecimal():
            wait = float(retry_after)
        elif is_spent and reset.isdecimal():
            wait = max(int(reset) - time.time(), 1)
        else:
            wait = _USUAL_WAIT if is_limited else 0
        self._paused_until = max(self._paused_until, time.time() + min(wait, _LONGEST_WAIT))
        return is_limited

    def _rate_limited(self) -> RateLimited:
        wait = max(self._paused_until - time.time(), 0)
        return RateLimited(f"{self._site.name}'s rate limit lasts for {wait:.0f} s more.", wait)

    def _error(self, answer: _Answer) -> ForgeError:
        text = f"{self._site.name} answered {answer.status}{_reason(answer.body)}."
        source, project = self._credentials.source, self._site.project
        if answer.status in (401, 403):
            return Refused(f"{text} Check that {source} is valid and may do this in {project}.")
        if answer.status in (404, 410):
            return NotFound(f"{text} It does not exist in {project}, or {source} may not see it.")
        return Unavailable(text) if answer.status >= 500 else Rejected(text)

    @contextmanager
    def _parsing(self) -> Iterator[None]:
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError):
            text = f"The answer from {self._site.api_url} is not what {self._site.name} sends."
            raise Unavailable(mask(text)) from None


def _proxy(url: URL) -> str | None:
    """aiohttp's `trust_env` would also read ~/.netrc, and then refuse our own Authorization."""
    return None if proxy_bypass(url.host or "") else getproxies().get(url.scheme)


async def _read(response: aiohttp.ClientResponse, tail: bool) -> _Answer:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if tail:
            del body[:-_LOG_BYTES]
        elif len(body) > _MAX_BYTES:
            break
    link = response.links.get("next")
    return _Answer(
        response.status, response.headers, bytes(body), URL(link["url"]) if link else None
    )


def _reason(body: bytes) -> str:
    """What a JSON error says. A proxy's HTML page says nothing that helps."""
    try:
        error = json.loads(body)
        said = [error.get(key) for key in ("message", "errors", "error", "error_description")]
    except (ValueError, AttributeError):
        return ""
    text = " ".join(mask(" ".join(str(part) for part in said if part)).split())
    return f": {text[:300].rstrip('.')}" if text else ""
