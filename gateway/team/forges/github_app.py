"""Signing in as a GitHub App: its private key buys a token that lasts an hour."""

import asyncio
import time
from datetime import datetime

from gateway.masking import keep_secret
from gateway.team.forges.api import Api, Json
from gateway.team.forges.port import NotFound, Refused, Site

HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}

_RENEW_SECONDS = 600  # before it expires, so that a long fetch or push can finish
_TO_WRITE = ("contents", "pull_requests")
_TO_READ = ("issues", "checks", "statuses", "actions")


class App:
    """`Credentials` whose tokens are good for the one repository only."""

    def __init__(self, site: Site, app_id: str, key: str, source: str) -> None:
        self.source = source
        self._site = site
        self._api = Api(site, _Key(app_id, key, source), HEADERS, ("per_page", 100))
        self._token, self._expires_at, self._slug = "", 0.0, ""
        self._permissions: dict[str, str] = {}
        self._renewing = asyncio.Lock()

    async def token(self) -> str:
        """The installation's token, renewed when it is about to expire."""
        async with self._renewing:
            if time.time() > self._expires_at - _RENEW_SECONDS:
                await self._renew()
            return self._token

    def discard(self) -> bool:
        """The token was revoked, so the next request buys a new one."""
        self._expires_at = 0
        return True

    async def account(self) -> str:
        """The name that the App writes under."""
        await self.token()
        return f"{self._slug}[bot]"

    def verify(self) -> str | None:
        """`Forge.verify`, from the permissions that came with the last token."""
        if lacking := [name for name in _TO_WRITE if self._permissions.get(name) != "write"]:
            raise Refused(f"The GitHub App needs permission to write: {', '.join(lacking)}.")
        lacking = [name for name in _TO_READ if name not in self._permissions]
        return f"The GitHub App may not read: {', '.join(lacking)}." if lacking else None

    async def _renew(self) -> None:
        project = self._site.project
        try:
            installation, self._slug = await self._api.get(
                f"/repos/{project}/installation", lambda it: (int(it["id"]), it["app_slug"])
            )
        except NotFound:
            raise Refused(f"The GitHub App is not installed on {project}.") from None
        path = f"/app/installations/{installation}/access_tokens"
        await self._api.send("POST", path, {"repositories": [project.split("/")[1]]}, self._keep)

    def _keep(self, it: Json) -> None:
        keep_secret(it["token"])
        self._token, self._permissions = it["token"], it.get("permissions", {})
        self._expires_at = datetime.fromisoformat(it["expires_at"]).timestamp()


class _Key:
    """`Credentials` of the App itself, which serve only to ask for an installation's token."""

    def __init__(self, app_id: str, key: str, source: str) -> None:
        self.source = source
        self._app_id, self._key = app_id, key.replace("\\n", "\n")  # as one line of a .env holds it
        for line in self._key.split():  # each line apart, so that any form of the key is masked
            if len(line) > 32:
                keep_secret(line)

    async def token(self) -> str:
        import jwt

        now = int(time.time())
        # GitHub allows ten minutes, and advises dating it a minute back for clock drift.
        claims = {"iat": now - 60, "exp": now + 480, "iss": self._app_id}
        try:
            return jwt.encode(claims, self._key, algorithm="RS256")
        except (jwt.PyJWTError, ValueError, TypeError, AttributeError):
            raise Refused(f"{self.source} must hold the text of the App's .pem file.") from None

    def discard(self) -> bool:
        return False
