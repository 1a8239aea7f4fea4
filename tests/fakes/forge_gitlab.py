"""A stand-in for GitLab's REST API. Its payloads hold a part of the published fields."""

import re

from aiohttp import web

from fakes.forge import PEOPLE, WRITERS, FakeForge

_LOGINS = {id: login for login, id in PEOPLE.items()}
_RESULTS = {"pending": "running", "passed": "success", "failed": "failed"}
_VERDICTS = {"approved": "approved this merge request", "changes requested": "requested changes"}


class GitLab(FakeForge):
    """`quick_actions` lists the commands that GitLab would have run from what it was sent.

    `trial_merges` maps a merge request's number to the commit of its merged results pipeline.
    """

    kind, api_path, pull_refs = "gitlab", "/api/v4", "refs/merge-requests/{}/head"

    def __init__(self, folder):
        super().__init__(folder)
        self.quick_actions, self.trial_merges = [], {}
        self.route("GET", "/user", self._profile)
        self.route("GET", "/users/{id}", self._profile)
        for method, path, handler in [
            ("GET", "", self._project),
            ("GET", "/members/all/{id}", self._member),
            ("GET", "/issues/{number}", self._issue),
            ("GET", "/{folder}/{number}/discussions", self._discussions),
            ("POST", "/{folder}/{number}/notes", self._new_note),
            ("GET", "/merge_requests", self._list),
            ("POST", "/merge_requests", self._new),
            ("GET", "/merge_requests/{number}", self._one),
            ("PUT", "/merge_requests/{number}", self._edit),
            ("GET", "/merge_requests/{number}/diffs", self._diffs),
            ("GET", "/repository/commits/{commit}", self._commit),
            ("GET", "/repository/commits/{commit}/statuses", self._statuses),
            ("GET", "/jobs/{id}/trace", self._trace),
        ]:
            self.route(method, f"/projects/{{project:acme%2Fapp}}{path}", handler)

    def _user(self, login):
        return {"id": PEOPLE[login], "username": login}

    def _run(self, text):
        self.quick_actions += re.findall(r"^/(\w+)(?: .*)?$", text.replace("\r", ""), re.MULTILINE)
        return text

    def _opening(self, item):
        folder = "merge_requests" if item.branch else "issues"
        return {
            "iid": item.number,
            "web_url": f"{self.url}/acme/app/-/{folder}/{item.number}",
            "title": item.title,
            "description": item.body or None,
            "author": self._user(item.by),
            "state": "opened" if item.state == "open" else item.state,
            "labels": [],
            "updated_at": item.updated_at,
        }

    def _listed(self, pull):
        conflicts = pull.state == "open" and self.conflicts(pull)
        return self._opening(pull) | {
            "draft": pull.title.startswith("Draft:"),
            "source_branch": pull.branch,
            "target_branch": pull.base,
            "source_project_id": 2 if pull.is_fork else 1,
            "target_project_id": 1,
            "sha": pull.commit,
            "has_conflicts": conflicts,
            "detailed_merge_status": "conflict" if conflicts else "mergeable",
        }

    def _whole(self, pull, status=200):
        merge = self.trial_merges.get(pull.number)
        more = {
            "diff_refs": {"start_sha": self.heads()[pull.base], "head_sha": pull.commit},
            "head_pipeline": {"sha": merge} if merge else None,
        }
        return web.json_response(self._listed(pull) | more, status=status)

    def _shown(self, note):
        """A review is a note with its summary, and a system note with its verdict."""
        shown = {"id": note.id, "author": self._user(note.by), "created_at": note.at}
        shown |= {"body": note.body, "system": False, "internal": note.kind == "internal"}
        if note.kind == "line":
            shown["position"] = {"new_path": note.path, "new_line": note.line, "old_line": None}
        verdict = {"id": note.id + 10**6, "system": True, "body": _VERDICTS.get(note.verdict)}
        return [it for it in (shown, shown | verdict) if it["body"] and note.is_sent]

    def _noteable(self, request):
        tables = {"issues": self.issues, "merge_requests": self.pulls}
        return self.item(request, tables[request.match_info["folder"]])

    async def _profile(self, request):
        login = _LOGINS[int(request.match_info.get("id", 1))]
        return web.json_response(self._user(login) | {"bot": login == "robot"})

    async def _project(self, request):
        access = {"project_access": {"access_level": 30}, "group_access": None}
        return web.json_response({"permissions": access})

    async def _member(self, request):
        if (login := _LOGINS[int(request.match_info["id"])]) == "sam":
            raise self.error(web.HTTPNotFound, "404 Not found")
        return web.json_response({"access_level": 30 if login in WRITERS else 20})

    async def _issue(self, request):
        return web.json_response(self._opening(self.item(request, self.issues)))

    async def _discussions(self, request):
        notice = {"id": 1, "author": self._user("ana"), "system": True, "body": "added 1 commit"}
        threads = [[notice], *filter(None, map(self._shown, self._noteable(request).notes))]
        return self.page(request, threads, lambda notes: {"notes": notes})

    async def _new_note(self, request):
        body = self._run((await request.json())["body"])
        note = self._note(self._noteable(request), body, "gateway")
        return web.json_response(self._shown(note)[0], status=201)

    async def _list(self, request):
        branch = request.query.get("source_branch")
        pulls = [self.current(it) for it in self.pulls.values() if branch in (None, it.branch)][
            ::-1
        ]
        if request.query.get("order_by") == "updated_at":
            pulls.sort(key=lambda it: it.updated_at, reverse=True)
        is_simple = request.query.get("view") == "simple"
        return self.page(request, pulls, self._opening if is_simple else self._listed)

    async def _new(self, request):
        asked = await request.json()
        branch, base = asked["source_branch"], asked["target_branch"]
        if any(
            (it.branch, it.state, it.is_fork) == (branch, "open", False)
            for it in self.pulls.values()
        ):
            raise self.error(web.HTTPConflict, ["Another open merge request already exists"])
        body = self._run(asked["description"])
        return self._whole(self._open(branch, base, asked["title"], body, "gateway"), 201)

    async def _one(self, request):
        return self._whole(self.item(request, self.pulls))

    async def _edit(self, request):
        pull, asked = self.item(request, self.pulls), await request.json()
        pull.title, pull.body = asked["title"], self._run(asked["description"])
        pull.updated_at = self._now()
        return self._whole(pull)

    async def _diffs(self, request):
        pull = self.item(request, self.pulls)
        span = f"{pull.base}...{pull.commit}"

        def render(line):
            change, path = line.split("\t")
            patch = self.upstream("diff", span, "--", path)
            flags = {"new_file": change == "A", "deleted_file": change == "D"}
            return {
                "old_path": path,
                "new_path": path,
                "diff": patch[patch.find("@@") :] + "\n",
            } | flags

        return self.page(request, self.upstream("diff", "--name-status", span).splitlines(), render)

    async def _commit(self, request):
        parents = self.upstream("rev-parse", f"{request.match_info['commit']}^@")
        return web.json_response({"parent_ids": parents.split()})

    async def _statuses(self, request):
        def render(it):
            return {
                "id": it.id,
                "name": it.name,
                "status": _RESULTS[it.state],
                "description": it.summary or None,
                "target_url": None if it.log else f"https://ci.example.com/{it.name}",
                "allow_failure": it.name == "optional",
            }

        commit = request.match_info["commit"]
        return self.page(request, [it for it in self.statuses if it.commit == commit], render)

    async def _trace(self, request):
        logs = {str(it.id): it.log for it in self.statuses}
        return web.Response(text=logs[request.match_info["id"]])
