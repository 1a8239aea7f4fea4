"""What the stand-ins for GitHub and GitLab share, and the steps that a test takes on any forge.

Each forge, the real Gitea too, holds the repository acme/app and has the same public methods. Its
people are `ana` and `gateway` (the token's owner), who may write; `rita`, who may only read;
`sam`, a stranger; and `robot`, a bot.
"""

import asyncio
import base64
import hashlib
import itertools
import json
import os
import subprocess
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from aiohttp import web

from fakes.repository import Upstream
from rig.server import Server, hang_up

TOKEN = "forge-token-0123456789abcdef"
PEOPLE = {"gateway": 1, "ana": 2, "rita": 3, "sam": 4, "robot": 5}
WRITERS = ("gateway", "ana", "robot")


@dataclass
class Item:
    """An issue, or with a branch a pull request."""

    number: int
    title: str
    body: str
    by: str
    updated_at: str
    branch: str = ""
    base: str = ""
    state: str = "open"
    draft: bool = False
    commit: str = ""  # follows the branch while it is open
    is_fork: bool = False
    notes: list = field(default_factory=list)


class FakeForge(Server):
    """`faults` maps a piece of "METHOD path" to what the next such requests get: a response,
    or "lose" to do the work and hang up. While `outage` is set, every API request gets that status.
    """

    kind = api_path = pull_refs = ""

    def __init__(self, folder):
        super().__init__()
        self.upstream = Upstream(folder)
        self.issues, self.pulls, self.statuses = {}, {}, []
        self.tokens, self.faults, self.outage = {TOKEN}, {}, None
        self.requests, self.git_logins = [], []  # each request as (method, path, status)
        self._ids, self._heads, self._merges = itertools.count(1001), None, {}
        self.app.middlewares.append(self._front)
        self.app.router.add_route("*", "/acme/app.git/{path:.*}", self._git)

    @property
    def settings(self):
        """The `[repository]` table for it."""
        return {"url": f"{self.url}/acme/app.git", "forge": self.kind}

    @property
    def env(self):
        return {f"{self.kind.upper()}_TOKEN": TOKEN}

    async def push(self, files, branch="main"):
        """Commit as a colleague, on a branch that starts from main. Returns the commit."""
        if (heads := self.heads()) and branch not in heads:
            self.upstream("branch", branch, "main")
        self.upstream.commit(files, branch)
        self._heads = None
        return self.heads()[branch]

    async def show(self, branch, path):
        return self.upstream("show", f"{branch}:{path}")

    async def new_issue(self, title, body, by="sam"):
        number = self._next_number(self.issues)
        self.issues[number] = Item(number, title, body, by, self._now())
        return number

    async def new_pull(self, branch, title="A change", body="", by="ana"):
        return self._open(branch, "main", title, body, by).number

    async def say(self, number, body, by="ana", on="pull_request"):
        self._note((self.issues if on == "issue" else self.pulls)[number], body, by)

    async def review(self, number, body="", verdict=None, lines=(), by="ana", submit=True):
        """`lines` holds (path, line, text). The verdict is "approved" or "changes requested"."""
        pull = self.pulls[number]
        review = self._note(pull, body, by, kind="review", verdict=verdict, is_sent=submit)
        for path, line, text in lines:
            where = {"path": path, "line": line, "review": review.id, "is_sent": submit}
            self._note(pull, text, by, kind="line", **where)

    async def report(self, commit, name, state, summary="", log=None):
        """Set a check to pending, passed or failed. One with a log is a job of the forge's CI."""
        self.statuses = [it for it in self.statuses if (it.commit, it.name) != (commit, name)]
        result = {"commit": commit, "name": name, "state": state, "summary": summary, "log": log}
        self.statuses.append(SimpleNamespace(id=next(self._ids), **result))

    async def merge(self, number):
        pull = self.current(self.pulls[number])
        tree = self.upstream("merge-tree", "--write-tree", "main", pull.commit)
        merge = self.upstream("commit-tree", tree, "-p", "main", "-p", pull.commit, "-m", "Merge")
        self.upstream("update-ref", "refs/heads/main", merge)
        pull.state, pull.updated_at, self._heads = "merged", self._now(), None

    async def close(self, number):
        pull = self.current(self.pulls[number])
        pull.state, pull.updated_at = "closed", self._now()

    def heads(self):
        if self._heads is None:
            listed = self.upstream(
                "for-each-ref", "--format=%(refname) %(objectname)", "refs/heads"
            )
            pairs = (line.removeprefix("refs/heads/").split() for line in listed.splitlines())
            self._heads = dict(pairs)
        return self._heads

    def current(self, pull):
        if pull.state == "open" and self.heads().get(pull.branch, pull.commit) != pull.commit:
            pull.commit, pull.updated_at = self.heads()[pull.branch], self._now()
        return pull

    def conflicts(self, pull):
        pair = (self.heads()[pull.base], pull.commit)
        if pair not in self._merges:
            merge = ["git", "merge-tree", "--write-tree", *pair]
            done = subprocess.run(merge, cwd=self.upstream.path, capture_output=True)
            self._merges[pair] = done.returncode == 1
        return self._merges[pair]

    def route(self, method, path, handler):
        self.app.router.add_route(method, self.api_path + path, handler)

    def item(self, request, *tables):
        number = int(request.match_info["number"])
        if not (found := next((table[number] for table in tables if number in table), None)):
            raise self.error(web.HTTPNotFound, "Not Found")
        return self.current(found) if found.branch else found

    def page(self, request, items, render=lambda it: it, under=None, **beside):
        size = min(int(request.query.get("per_page", 20)), 100)
        number, headers = int(request.query.get("page", 1)), {}
        if number * size < len(items):
            headers["Link"] = f'<{request.url.update_query(page=number + 1)}>; rel="next"'
        shown = [render(it) for it in items[(number - 1) * size : number * size]]
        body = {under: shown, "total_count": len(items), **beside} if under else shown
        return web.json_response(body, headers=headers)

    @staticmethod
    def error(kind, message):
        return kind(text=json.dumps({"message": message}), content_type="application/json")

    def is_signed_in(self, request):
        return request.headers.get("Authorization", "").removeprefix("Bearer ") in self.tokens

    def _next_number(self, table):
        return len(table) + 1

    def _now(self):
        """A clock that moves on with every change."""
        moment = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=next(self._ids))
        return f"{moment:%Y-%m-%dT%H:%M:%SZ}"

    def _open(self, branch, base, title, body, by):
        number = self._next_number(self.pulls)
        self.pulls[number] = Item(number, title, body, by, self._now(), branch, base)
        return self.current(self.pulls[number])

    def _note(self, item, body, by, **more):
        item.updated_at = self._now()
        usual = {"kind": "comment", "verdict": None, "is_sent": True, "at": item.updated_at}
        item.notes.append(SimpleNamespace(id=next(self._ids), body=body, by=by, **usual | more))
        return item.notes[-1]

    @web.middleware
    async def _front(self, request, handler):
        if ".git/" in request.path:
            return await handler(request)
        try:
            response = await self.answer(request, handler)
        except web.HTTPException as error:
            response = web.Response(status=error.status, body=error.body, headers=error.headers)
        if request.method == "GET" and response.status == 200 and response.body:
            tag = response.headers["ETag"] = f'W/"{hashlib.sha1(response.body).hexdigest()}"'
            if request.headers.get("If-None-Match") == tag:
                response.headers.pop("Link", None)
                response = web.Response(status=304, headers=response.headers)
        self.requests.append((request.method, request.path, response.status))
        return response

    async def answer(self, request, handler):
        if self.outage:
            return web.json_response({"message": "Not now"}, status=self.outage)
        if not self.is_signed_in(request):
            raise self.error(web.HTTPUnauthorized, "Bad credentials")
        asked = f"{request.method} {request.path}"
        fault = next(
            (left.pop(0) for it, left in self.faults.items() if it in asked and left), None
        )
        if isinstance(fault, web.Response):
            return fault
        response = await handler(request)
        return hang_up(request) if fault == "lose" else response

    async def _git(self, request):
        login = base64.b64decode(request.headers.get("Authorization", "")[6:]).decode()
        self.git_logins += [login] if login else []
        if login.partition(":")[2] not in self.tokens:
            raise web.HTTPUnauthorized(headers={"WWW-Authenticate": 'Basic realm="git"'})
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.upstream.path),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "gateway",
            "PATH_INFO": f"/{request.match_info['path']}",
            "QUERY_STRING": request.query_string,
            "REQUEST_METHOD": request.method,
            "CONTENT_TYPE": request.content_type,
        }
        refs = "".join(
            f"update {self.pull_refs.format(it.number)} {self.current(it).commit}\n"
            for it in self.pulls.values()
        )
        if refs and request.method == "GET":
            update = ["git", "update-ref", "--stdin"]
            subprocess.run(update, cwd=self.upstream.path, input=refs, text=True, check=True)
        given = {"input": await request.read(), "env": env, "capture_output": True}
        done = await asyncio.to_thread(subprocess.run, ["git", "http-backend"], **given)
        self._heads = None
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return web.Response(body=body, headers=headers)
