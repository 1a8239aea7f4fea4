"""A stand-in for GitHub Enterprise's REST API. Its payloads hold a part of the published fields."""

import contextlib
import time
from datetime import UTC, datetime

import jwt
from aiohttp import web

from fakes.forge import PEOPLE, WRITERS, FakeForge
from rig.server import Server

APP_ID = "4711"
_REVIEW_STATES = {"approved": "APPROVED", "changes requested": "CHANGES_REQUESTED"}
_RESULTS = {"passed": "success", "failed": "failure"}


class GitHub(FakeForge):
    """With `app_key`, a public key, an App can sign in. `storage` is the host that serves logs."""

    kind, api_path, pull_refs = "github", "/api/v3", "refs/pull/{}/head"

    def __init__(self, folder):
        super().__init__(folder)
        self.app_key, self.app_token_seconds = None, 3600
        self.app_permissions = dict.fromkeys(["contents", "pull_requests", "issues"], "write")
        self.app_permissions |= dict.fromkeys(["checks", "statuses", "actions"], "read")
        self.storage, self.storage_headers = Server(), []
        self.storage.app.router.add_get("/{id}", self._stored_log)
        self.app.router.add_post("/api/graphql", self._graphql)
        self.route("GET", "/user", self._me)
        self.route("POST", "/app/installations/7/access_tokens", self._new_token)
        for method, path, handler in [
            ("GET", "", self._repository),
            ("GET", "/installation", self._installation),
            ("GET", "/collaborators/{login}/permission", self._permission),
            ("GET", "/issues/{number}", self._issue),
            ("GET", "/issues/{number}/comments", self._comments),
            ("POST", "/issues/{number}/comments", self._new_comment),
            ("GET", "/pulls", self._list),
            ("POST", "/pulls", self._new),
            ("GET", "/pulls/{number}", self._one),
            ("PATCH", "/pulls/{number}", self._edit),
            ("GET", "/pulls/{number}/reviews", self._reviews),
            ("GET", "/pulls/{number}/comments", self._line_comments),
            ("GET", "/commits/{commit}/check-runs", self._check_runs),
            ("GET", "/commits/{commit}/status", self._status),
            ("GET", "/actions/runs", self._runs),
            ("GET", "/actions/runs/{id}/jobs", self._jobs),
            ("GET", "/actions/jobs/{id}/logs", self._log),
        ]:
            self.route(method, f"/repos/acme/app{path}", handler)

    async def __aenter__(self):
        await self.storage.__aenter__()
        return await super().__aenter__()

    async def __aexit__(self, *_):
        await super().__aexit__()
        await self.storage.__aexit__()

    def is_signed_in(self, request):
        if "installation" not in request.path:
            return super().is_signed_in(request)
        with contextlib.suppress(jwt.PyJWTError):
            signed = request.headers["Authorization"].removeprefix("Bearer ")
            claims = jwt.decode(signed, self.app_key, ["RS256"], issuer=APP_ID)
            return claims["exp"] - claims["iat"] <= 600
        return False

    def _next_number(self, table):
        return len(self.issues) + len(self.pulls) + 1

    def _user(self, login):
        if login == "robot" or login.endswith("[bot]"):
            return {"id": 5, "login": f"{login.removesuffix('[bot]')}[bot]", "type": "Bot"}
        return {"id": PEOPLE[login], "login": login, "type": "User"}

    def _caller(self, request):
        return "threadgate[bot]" if "ghs_" in request.headers["Authorization"] else "gateway"

    def _opening(self, item):
        return {
            "number": item.number,
            "node_id": f"node{item.number}",
            "html_url": f"{self.url}/acme/app/{'pull' if item.branch else 'issues'}/{item.number}",
            "title": item.title,
            "body": item.body or None,
            "user": self._user(item.by),
            "state": "open" if item.state == "open" else "closed",
            "labels": [],
            "updated_at": item.updated_at,
        }

    def _listed(self, pull):
        source = {"id": 2 if pull.is_fork else 1}
        return self._opening(pull) | {
            "draft": pull.draft,
            "merged_at": pull.updated_at if pull.state == "merged" else None,
            "head": {"ref": pull.branch, "sha": pull.commit, "repo": source},
            "base": {"ref": pull.base, "sha": self.heads()[pull.base], "repo": {"id": 1}},
        }

    def _whole(self, pull, status=200):
        mergeable = not self.conflicts(pull) if pull.state == "open" else None
        more = {"merged": pull.state == "merged", "mergeable": mergeable}
        return web.json_response(self._listed(pull) | more, status=status)

    def _shown(self, item, note):
        page = self._opening(item)["html_url"]
        shown = {"id": note.id, "body": note.body, "user": self._user(note.by)}
        shown["html_url"] = f"{page}#{note.kind}-{note.id}"
        if note.kind == "review" and not note.is_sent:
            return shown | {"state": "PENDING"}
        if note.kind == "review":
            state = _REVIEW_STATES.get(note.verdict, "COMMENTED")
            return shown | {"state": state, "submitted_at": note.at}
        if note.kind == "line":
            shown |= {"path": note.path, "line": note.line, "pull_request_review_id": note.review}
        return shown | {"created_at": note.at}

    def _notes(self, request, kind, *tables):
        item = self.item(request, *tables)
        notes = [it for it in item.notes if it.kind == kind and (it.is_sent or it.by == "gateway")]
        return self.page(request, notes, lambda note: self._shown(item, note))

    def _job(self, it):
        return {
            "id": it.id,
            "name": it.name,
            "status": "in_progress" if it.state == "pending" else "completed",
            "conclusion": _RESULTS.get(it.state),
            "html_url": f"{self.url}/acme/app/actions/runs/{it.id}/job/{it.id}",
        }

    def _results(self, commit, *, has_log):
        return [it for it in self.statuses if it.commit == commit and bool(it.log) == has_log]

    async def _me(self, request):
        return web.json_response(self._user("gateway"))

    async def _repository(self, request):
        is_app = self._caller(request) != "gateway"
        return web.json_response(
            {"permissions": {"admin": False, "push": not is_app, "pull": True}}
        )

    async def _installation(self, request):
        return web.json_response({"id": 7, "app_slug": "threadgate"})

    async def _new_token(self, request):
        assert await request.json() == {"repositories": ["app"]}
        self.tokens.add(token := f"ghs_{next(self._ids)}abcdefghijklmnop")
        expiry = datetime.fromtimestamp(time.time() + self.app_token_seconds, UTC)
        issued = {"token": token, "expires_at": f"{expiry:%Y-%m-%dT%H:%M:%SZ}"}
        return web.json_response(issued | {"permissions": self.app_permissions}, status=201)

    async def _permission(self, request):
        login = request.match_info["login"]
        level = "write" if login in WRITERS else "read" if login == "rita" else "none"
        return web.json_response({"permission": level})

    async def _issue(self, request):
        return web.json_response(self._opening(self.item(request, self.issues, self.pulls)))

    async def _comments(self, request):
        return self._notes(request, "comment", self.issues, self.pulls)

    async def _reviews(self, request):
        return self._notes(request, "review", self.pulls)

    async def _line_comments(self, request):
        return self._notes(request, "line", self.pulls)

    async def _new_comment(self, request):
        item = self.item(request, self.issues, self.pulls)
        note = self._note(item, (await request.json())["body"], self._caller(request))
        return web.json_response(self._shown(item, note), status=201)

    async def _list(self, request):
        head, state = request.query.get("head"), request.query.get("state", "open")
        pulls = [
            self.current(it)
            for it in reversed(self.pulls.values())
            if (state == "all" or (state == "open") == (it.state == "open"))
            and head in (None, f"{'sam' if it.is_fork else 'acme'}:{it.branch}")
        ]
        if request.query.get("sort") == "updated":
            pulls.sort(key=lambda it: it.updated_at, reverse=request.query["direction"] == "desc")
        return self.page(request, pulls, self._listed)

    async def _new(self, request):
        asked = await request.json()
        branches = [
            it.branch for it in self.pulls.values() if it.state == "open" and not it.is_fork
        ]
        if asked["head"] in branches or not {asked["head"], asked["base"]} <= set(self.heads()):
            raise self.error(web.HTTPUnprocessableEntity, "Validation Failed")
        fields = (asked[name] for name in ("head", "base", "title", "body"))
        pull = self._open(*fields, self._caller(request))
        pull.draft = asked.get("draft", False)
        return self._whole(pull, 201)

    async def _one(self, request):
        pull = self.item(request, self.pulls)
        if request.headers["Accept"] == "application/vnd.github.diff":
            return web.Response(text=self.upstream("diff", f"{pull.base}...{pull.commit}") + "\n")
        return self._whole(pull)

    async def _edit(self, request):
        pull, asked = self.item(request, self.pulls), await request.json()
        pull.title, pull.body, pull.updated_at = asked["title"], asked["body"], self._now()
        return self._whole(pull)

    async def _graphql(self, request):
        asked = await request.json()
        pull = self.pulls[int(asked["variables"]["id"].removeprefix("node"))]
        name = "markPullRequestReadyForReview" if pull.draft else "convertPullRequestToDraft"
        if f"{name}(input: {{pullRequestId: $id}})" not in asked["query"]:
            return web.json_response({"errors": [{"message": "No such mutation"}]})
        pull.draft = not pull.draft
        return web.json_response({"data": {name: {"clientMutationId": None}}})

    async def _check_runs(self, request):
        def render(it):
            output = {"title": it.summary or None, "summary": None, "text": None}
            return self._job(it) | {"output": output, "app": {"slug": "github-actions"}}

        runs = self._results(request.match_info["commit"], has_log=True)
        return self.page(request, runs, render, "check_runs")

    async def _status(self, request):
        def render(it):
            return {
                "context": it.name,
                "state": _RESULTS.get(it.state, "pending"),
                "description": it.summary or None,
                "target_url": f"https://ci.example.com/{it.name}",
            }

        statuses = self._results(request.match_info["commit"], has_log=False)
        return self.page(request, statuses, render, "statuses")

    async def _runs(self, request):
        runs = self._results(request.query["head_sha"], has_log=True)
        return self.page(request, runs, lambda it: {"id": it.id}, "workflow_runs")

    async def _jobs(self, request):
        jobs = [it for it in self.statuses if it.id == int(request.match_info["id"])]
        return self.page(request, jobs, self._job, "jobs")

    async def _log(self, request):
        signed = f"{self.storage.url}/{request.match_info['id']}?sig=a%2Fb"
        return web.Response(status=302, headers={"Location": signed})

    async def _stored_log(self, request):
        self.storage_headers.append(request.headers)
        assert request.raw_path.endswith("?sig=a%2Fb")
        logs = {str(it.id): it.log for it in self.statuses}
        return web.Response(text=logs[request.match_info["id"]])
