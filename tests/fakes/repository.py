"""A bare repository, and a local GitHub that serves it over HTTP and keeps its pull requests."""

import asyncio
import base64
import os
import subprocess

from aiohttp import web

from rig.server import Server, hang_up

TOKEN = "ghp_test0123456789abcdefghij"
_ENV = {
    "PATH": os.environ["PATH"],
    "GIT_CONFIG_NOSYSTEM": "1",
    **{f"GIT_{who}_NAME": "Ana" for who in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{who}_EMAIL": "ana@example.test" for who in ("AUTHOR", "COMMITTER")},
}


def git(folder, *args):
    done = subprocess.run(["git", *args], cwd=folder, env=_ENV, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


class Upstream:
    def __init__(self, folder):
        self.path, self._clone = folder / "app.git", folder / "clone"
        git(folder, "init", "--quiet", "--bare", "--initial-branch=main", "app.git")
        git(folder, "init", "--quiet", "clone")

    def __call__(self, *args):
        return git(self.path, *args)

    def commit(self, files, branch="main"):
        """As a colleague would, from a clone."""
        if self("for-each-ref", f"refs/heads/{branch}"):
            git(self._clone, "fetch", "--quiet", self.path, branch)
            git(self._clone, "reset", "--quiet", "--hard", "FETCH_HEAD")
        for name, text in files.items():
            (self._clone / name).parent.mkdir(exist_ok=True)
            (self._clone / name).write_text(text)
        git(self._clone, "add", "--force", ".")
        git(self._clone, "commit", "--quiet", "--message", "A colleague's change")
        git(self._clone, "push", "--quiet", self.path, f"HEAD:refs/heads/{branch}")

    @property
    def published(self):
        return self("for-each-ref", "--format=%(refname:short)", "refs/heads/threadgate").split()


class GitHub(Server):
    """`faults` holds what happens to the next requests to open one: "lose", "500" or "403"."""

    def __init__(self, upstream):
        super().__init__()
        self.upstream, self.pulls, self.faults, self.logins = upstream, [], [], []
        self.app.router.add_get("/repos/acme/app/pulls", self._list)
        self.app.router.add_post("/repos/acme/app/pulls", self._open)
        self.app.router.add_route("*", "/acme/{path:.*}", self._git)

    async def _list(self, request):
        self._authorize(request)
        head, state = request.query["head"], request.query.get("state", "open")
        found = [
            p for p in self.pulls if p["head"]["label"] == head and state in ("all", p["state"])
        ]
        return web.json_response(found)

    async def _open(self, request):
        """Unlike the real one it takes duplicates, so that a test sees each attempt at one."""
        self._authorize(request)
        asked, fault = await request.json(), self.faults.pop(0) if self.faults else ""
        if fault.isdigit():
            return web.json_response({"message": "Not now"}, status=int(fault))
        self.upstream("rev-parse", "--verify", asked["base"])
        head = {"label": f"acme:{asked['head']}", "sha": self.upstream("rev-parse", asked["head"])}
        url = f"https://github.test/acme/app/pull/{len(self.pulls) + 1}"
        self.pulls.append(pull := asked | {"head": head, "state": "open", "html_url": url})
        return hang_up(request) if fault == "lose" else web.json_response(pull, status=201)

    def _authorize(self, request):
        if request.headers.get("Authorization") != f"Bearer {TOKEN}":
            raise web.HTTPUnauthorized

    async def _git(self, request):
        login = base64.b64decode(request.headers.get("Authorization", "")[6:]).decode()
        self.logins += [login] if login else []
        if not login.endswith(f":{TOKEN}"):
            raise web.HTTPUnauthorized(headers={"WWW-Authenticate": 'Basic realm="git"'})
        env = _ENV | {
            "GIT_PROJECT_ROOT": str(self.upstream.path.parent),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "bot",
            "PATH_INFO": f"/{request.match_info['path']}",
            "QUERY_STRING": request.query_string,
            "REQUEST_METHOD": request.method,
            "CONTENT_TYPE": request.content_type,
        }
        given = {"input": await request.read(), "env": env, "capture_output": True}
        done = await asyncio.to_thread(subprocess.run, ["git", "http-backend"], **given)
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return web.Response(body=body, headers=headers)
