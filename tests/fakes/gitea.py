"""A real Gitea of the tests' own, offline, on a loopback port and in a temporary folder."""

import asyncio
import base64
import contextlib
import itertools
import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.request import ProxyHandler, Request, build_opener

from fakes.repository import git
from rig.server import free_port

MISSING = (
    "Gitea is not installed (micromamba create -p DIR -c conda-forge gitea; add DIR/bin to PATH)"
)
_PASSWORD = "correct-horse-battery"
_EVENTS = {"approved": "APPROVED", "changes requested": "REQUEST_CHANGES", None: "COMMENT"}
_RESULTS = {"pending": "pending", "passed": "success", "failed": "failure"}
_SETTINGS = """
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[cron.update_checker]
ENABLED = false
[indexer]
ISSUE_INDEXER_TYPE = db
[queue]
TYPE = channel
[log]
LEVEL = warn
"""


class GiteaServer:
    """`with GiteaServer() as server`. The people are those of `fakes.forge`, but for the bot."""

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="threadgate-gitea-"))
        self.url, self.names = f"http://127.0.0.1:{(port := free_port())}", itertools.count(1)
        (self.folder / "app.ini").write_text(_SETTINGS.format(port=port))
        program, user = shutil.which("gitea"), {}
        if os.geteuid() == 0:  # Gitea refuses to run as root, and others may not reach root's files
            program, user = (
                shutil.copy(program, self.folder),
                {"user": "nobody", "extra_groups": []},
            )
            for path in (self.folder, self.folder / "app.ini"):
                shutil.chown(path, "nobody")
        command = [program, "--work-path", self.folder, "--config", self.folder / "app.ini"]
        how = {"env": {"PATH": os.environ["PATH"], "HOME": str(self.folder)}, "cwd": self.folder}
        with (self.folder / "output").open("w") as log:
            self._process = subprocess.Popen(
                [*command, "web"], stdout=log, stderr=log, **how | user
            )
        try:
            self._wait_until_up()
            root = ["--username=root", f"--password={_PASSWORD}", "--email=root@example.com"]
            create = [*command, "admin", "user", "create", "--admin", *root]
            subprocess.run(create, check=True, capture_output=True, **how | user)
            self._add_people()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def call(self, method, path, body=None, by="root"):
        """One API request as the person `by`."""
        return self._call(method, path, body, {"Authorization": f"token {self._root}", "Sudo": by})

    def new_token(self, login, *scopes):
        basic = base64.b64encode(f"{login}:{_PASSWORD}".encode()).decode()
        asked = {"name": f"token{next(self.names)}", "scopes": scopes}
        path = f"/users/{login}/tokens"
        return self._call("POST", path, asked, {"Authorization": f"Basic {basic}"})["sha1"]

    def fail_a_job(self, repository, log):
        """Act as an Actions runner for the repository's next job, which prints `log` and fails."""

        def runner(method, **body):
            return self._call("POST", f"/runner.v1.RunnerService/{method}", body, signed, "actions")

        signed, now = {}, "2026-01-01T00:00:00Z"
        invitation = self.call(
            "POST", f"/repos/acme/{repository}/actions/runners/registration-token"
        )
        me = runner("Register", name="runner", labels=["here"], **invitation)["runner"]
        signed = {"X-Runner-UUID": me["uuid"], "X-Runner-Token": me["token"]}
        while not (task := runner("FetchTask").get("task")):
            time.sleep(0.1)
        rows = [{"time": now, "content": line} for line in log.splitlines()]
        runner("UpdateLog", taskId=task["id"], rows=rows, noMore=True)
        runner("UpdateTask", state={"id": task["id"], "result": "RESULT_FAILURE", "stoppedAt": now})

    def _call(self, method, path, body, headers, api="v1"):
        data = None if body is None else json.dumps(body).encode()
        headers = headers | {"Content-Type": "application/json"}
        request = Request(f"{self.url}/api/{api}{path}", data, headers, method=method)
        with build_opener(ProxyHandler({})).open(request) as response:
            return json.loads(response.read() or "null")

    def _wait_until_up(self):
        while self._process.poll() is None:
            with contextlib.suppress(URLError, ConnectionError):
                self._call("GET", "/version", None, {})
                return
            time.sleep(0.05)
        raise RuntimeError((self.folder / "output").read_text())

    def _add_people(self):
        self._root = self.new_token("root", "all")
        for login in ("gateway", "ana", "rita", "sam"):
            person = {"username": login, "email": f"{login}@example.com", "password": _PASSWORD}
            self.call("POST", "/admin/users", person | {"must_change_password": False})
        self.call("POST", "/orgs", {"username": "acme"})
        # The least that the docs ask of a token.
        self.token = self.new_token("gateway", "write:repository", "write:issue")
        self.anas_token = self.new_token("ana", "write:repository")


class Gitea:
    """A new repository on the server, with the methods of `fakes.forge.FakeForge`."""

    kind = "gitea"

    def __init__(self, server, folder):
        self.server, self.url, self.name = server, server.url, f"app{next(server.names)}"
        self.settings = {"url": f"{self.url}/acme/{self.name}.git", "forge": "gitea"}
        self.env = {"GITEA_TOKEN": server.token}
        self._clone = folder / "clone"
        self._remote = self.settings["url"].replace("//", f"//ana:{server.anas_token}@")

    async def __aenter__(self):
        self.server.call("POST", "/orgs/acme/repos", {"name": self.name, "default_branch": "main"})
        for login, right in {"gateway": "write", "ana": "write", "rita": "read"}.items():
            await self.api("PUT", f"/collaborators/{login}", {"permission": right})
        git(self._clone.parent, "init", "--quiet", "clone")
        return self

    async def __aexit__(self, *_):
        """The repository goes with the server."""

    async def api(self, method, path, body=None, by="root"):
        path = f"/repos/acme/{self.name}{path}"
        return await asyncio.to_thread(self.server.call, method, path, body, by)

    async def push(self, files, branch="main"):
        commit = await asyncio.to_thread(self._push, files, branch)
        while True:  # Gitea learns of a push through a queue
            with contextlib.suppress(HTTPError):
                if (await self.api("GET", f"/branches/{branch}"))["commit"]["id"] == commit:
                    return commit
            await asyncio.sleep(0.05)

    async def show(self, branch, path):
        await asyncio.to_thread(self._fetch)
        return git(self._clone, "show", f"origin/{branch}:{path}")

    async def new_issue(self, title, body, by="sam"):
        return (await self.api("POST", "/issues", {"title": title, "body": body}, by))["number"]

    async def new_pull(self, branch, title="A change", body="", by="ana"):
        asked = {"head": branch, "base": "main", "title": title, "body": body}
        return (await self.api("POST", "/pulls", asked, by))["number"]

    async def say(self, number, body, by="ana", on="pull_request"):
        await self.api("POST", f"/issues/{number}/comments", {"body": body}, by)

    async def review(self, number, body="", verdict=None, lines=(), by="ana", submit=True):
        comments = [{"path": at, "new_position": line, "body": text} for at, line, text in lines]
        asked = {"body": body, "event": _EVENTS[verdict] if submit else "PENDING"}
        await self.api("POST", f"/pulls/{number}/reviews", asked | {"comments": comments}, by)

    async def report(self, commit, name, state, summary="", log=None):
        """A status has no log. For a job that has one, see `GiteaServer.fail_a_job`."""
        status = {"context": name, "state": _RESULTS[state], "description": summary}
        link = {"target_url": f"https://ci.example.com/{name}"}
        await self.api("POST", f"/statuses/{commit}", status | link, "ana")

    async def merge(self, number, how="merge"):
        while not (await self.api("GET", f"/pulls/{number}"))["mergeable"]:
            await asyncio.sleep(0.05)
        asked = {"Do": how, "delete_branch_after_merge": True}
        await self.api("POST", f"/pulls/{number}/merge", asked, "ana")

    async def close(self, number):
        await self.api("PATCH", f"/pulls/{number}", {"state": "closed"}, "ana")

    def _fetch(self):
        git(self._clone, "fetch", "--quiet", self._remote, "+refs/heads/*:refs/remotes/origin/*")
        return git(
            self._clone, "for-each-ref", "--format=%(refname:lstrip=3)", "refs/remotes"
        ).split()

    def _push(self, files, branch):
        if branches := self._fetch():
            start = branch if branch in branches else "main"
            git(self._clone, "reset", "--quiet", "--hard", f"origin/{start}")
        for name, text in files.items():
            (self._clone / name).parent.mkdir(parents=True, exist_ok=True)
            (self._clone / name).write_text(text)
        git(self._clone, "add", ".")
        git(self._clone, "commit", "--quiet", "--message", "A colleague's change")
        git(self._clone, "push", "--quiet", self._remote, f"HEAD:refs/heads/{branch}")
        return git(self._clone, "rev-parse", "HEAD")
