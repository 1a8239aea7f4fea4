"""Pull requests. The branch is what identifies one, so that no retry opens a second."""

from typing import Any

import aiohttp

from gateway.team.repository.remote import Remote

_TIMEOUT = aiohttp.ClientTimeout(total=30)


class GitHubError(Exception):
    pass


class PullRequests:
    def __init__(self, remote: Remote) -> None:
        self._url = f"{remote.api_url.strip().rstrip('/')}/repos/{remote.github}/pulls"
        self._owner = (remote.github or "").partition("/")[0]
        self._token, self._token_env = remote.token, remote.token_env

    async def find(self, branch: str, commit: str) -> str | None:
        """The address of the branch's open one, or of a closed one for this very commit."""
        query = {"head": f"{self._owner}:{branch}", "state": "all", "per_page": "100"}
        pulls = await self._call("GET", params=query)
        fitting = (one for one in pulls if one["state"] == "open" or one["head"]["sha"] == commit)
        return next((one["html_url"] for one in fitting), None)

    async def open(self, branch: str, commit: str, base: str, title: str, body: str) -> str:
        pull = {"head": branch, "base": base, "title": title, "body": body}
        try:
            return str((await self._call("POST", json=pull))["html_url"])
        except GitHubError:
            if found := await self.find(branch, commit):  # only the answer was lost
                return found
            raise

    async def _call(self, method: str, **request: Any) -> Any:
        headers = {
            "Accept": "application/vnd.github+json",
            "Authorization": f"Bearer {self._token}",
            "X-GitHub-Api-Version": "2022-11-28",
        }
        try:
            async with (
                aiohttp.ClientSession(timeout=_TIMEOUT, trust_env=True) as session,
                session.request(method, self._url, headers=headers, **request) as response,
            ):
                if response.ok:
                    return await response.json()
                why = f"GitHub answered {response.status}: {(await response.text())[:300]}"
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            raise GitHubError(f"GitHub gave no usable answer ({type(error).__name__}).") from None
        if response.status in (401, 403, 404):
            why += f" Check that {self._token_env} may write this repository's pull requests."
        raise GitHubError(why)
