"""A branch on disk: what gets committed, what is never run, and what a crash leaves."""

import asyncio
import os
import shutil
from pathlib import Path

import pytest

from fakes.forge import TOKEN
from fakes.repository import git
from gateway.team.repository.attribution import Attribution, Plan
from gateway.team.repository.branch import CheckoutPaths
from gateway.team.repository.git import Git, GitError
from gateway.team.repository.remote import Remote
from gateway.team.settings import Repository
from team.repository.steps import commit, opened, put, synced


async def test_conversations_that_start_together_share_a_mirror_and_no_work(paths_of):
    first, second = await asyncio.gather(opened(paths_of("first")), opened(paths_of("second")))
    put(first, {"a.txt": "private\n"})
    await commit(first)

    assert (second.root / "a.txt").read_text() == "one\n"
    blob = git(first.root, "rev-parse", "HEAD:a.txt")
    assert blob not in git(second.root, "cat-file", "--batch-all-objects", "--batch-check")


async def test_a_git_with_other_default_formats_works(paths_of, tmp_path, monkeypatch):
    (wrapper := tmp_path / "bin" / "git").parent.mkdir()
    wrapper.write_text(
        "#!/bin/sh\n"
        'export GIT_DEFAULT_HASH="${GIT_DEFAULT_HASH:-sha256}"\n'
        'export GIT_DEFAULT_REF_FORMAT="${GIT_DEFAULT_REF_FORMAT:-reftable}"\n'
        f'exec {shutil.which("git")} "$@"\n'
    )
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", str(wrapper.parent), prepend=os.pathsep)

    put(paths := await opened(paths_of()), {"a.txt": "changed\n"})
    await commit(paths)

    assert git(paths.root, "show", "HEAD:a.txt") == "changed"


async def test_a_new_branch_starts_from_the_default_branch_as_it_is_now(paths, paths_of, upstream):
    upstream.commit({"a.txt": "moved\n"}, "trunk")
    upstream("symbolic-ref", "HEAD", "refs/heads/trunk")

    later = await opened(paths_of("later"))

    assert (later.root / "a.txt").read_text() == "moved\n"


async def test_until_a_tool_needs_the_files_only_instructions_and_skills_are_there(
    paths_of, upstream
):
    skill = {"skills/a/SKILL.md": "x", ".claude/skills": Path("../skills")}
    rules = {"CLAUDE.md": Path("AGENTS.md"), "AGENTS.md": "See @docs/a.md, @../x, @nobody."}
    upstream.commit(skill | rules | {"docs/a.md": "@b.md", "docs/b.md": "x", "docs/c.md": "x"})
    paths = await opened(paths_of(), uses_tools=False)

    def listing():
        return {str(p.relative_to(paths.root)) for p in paths.root.rglob("*.*") if p.is_file()}

    assert listing() == {"AGENTS.md", "CLAUDE.md", "docs/a.md", "docs/b.md", "skills/a/SKILL.md"}

    upstream("update-ref", "refs/heads/main", "main~")
    await opened(paths, uses_tools=False)
    assert not listing() and await commit(paths) == ["a.txt", "src/b.txt"]

    await opened(paths)
    assert listing() == {"a.txt", "src/b.txt"} and git(paths.root, "status", "--short") == ""


async def test_many_new_files_are_stored_in_one_pack(paths):
    put(paths, {f"made/{number}.txt": str(number) for number in range(300)})

    assert len(await commit(paths)) == 302
    assert len([path for path in paths.stores[0].rglob("*") if path.is_file()]) < 10


async def test_a_branch_that_does_not_exist_is_named(paths_of):
    with pytest.raises(GitError, match=r"no branch 'mian', which repository\.branch"):
        await opened(paths_of(branch="mian"))


async def test_a_new_thread_keeps_unmerged_work_and_starts_afresh_after_a_merge(paths, upstream):
    put(paths, {"a.txt": "ours\n"})
    upstream.commit({"other.txt": "theirs\n"})
    first = git(paths.root, "branch", "--show-current")

    await opened(paths, "second thread")
    assert git(paths.root, "branch", "--show-current") == first
    assert not (paths.root / "other.txt").exists()

    upstream.commit({"a.txt": "ours\n"})  # squashed
    await opened(paths, "third thread")
    assert git(paths.root, "branch", "--show-current") != first
    assert (paths.root / "other.txt").exists()
    assert git(paths.directory, "show", f"{first}:a.txt") == "ours"


async def test_uploads_and_ignored_files_are_never_committed(paths):
    put(paths, {".uploads/id.png": "x", ".uploads/.gitignore": "!*\n", "debug.log": "x"})
    put(paths, {".gitignore": "*.log\n!.uploads\n"})

    assert await commit(paths) == [".gitignore", "a.txt", "src/b.txt"]


async def test_odd_names_and_changes_of_kind_are_committed(paths, tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/b.txt").write_text("not ours")
    shutil.rmtree(paths.root / "src")
    (paths.root / "src").symlink_to(tmp_path / "outside")
    (paths.root / "a.txt").unlink()
    names = ["--all", ":(glob)*", "a.txt/inner", "line\nbreak", "é ü"]
    put(paths, dict.fromkeys(names, "x"))
    os.mkfifo(paths.root / "pipe")

    assert sorted(await commit(paths)) == sorted([*names, "src"])


async def test_a_folder_swapped_for_a_link_meanwhile_commits_nothing_from_outside(
    paths, tmp_path, monkeypatch
):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/b.txt").write_text("not ours")
    put(paths, {"src/b.txt": "changed\n", "run.sh": "x"})
    (paths.root / "run.sh").chmod(0o755)
    real = asyncio.create_subprocess_exec

    def swapping(*words, **options):
        if "--add" in words:
            (paths.root / "src").rename(tmp_path / "moved")
            (paths.root / "src").symlink_to(tmp_path / "outside")
        return real(*words, **options)

    monkeypatch.setattr(asyncio, "create_subprocess_exec", swapping)
    await commit(paths)

    assert git(paths.directory, "show", "HEAD:src/b.txt") == "changed"
    assert git(paths.directory, "ls-tree", "HEAD", "run.sh").startswith("100755")


async def test_a_nested_repository_is_committed_as_its_files(paths):
    put(paths, {"lib/x.txt": "x", "lib/deep/y.txt": "y"})
    for folder in ("lib", "lib/deep"):
        git(paths.root / folder, "init", "--quiet")
    git(paths.root / "lib", "commit", "--quiet", "--allow-empty", "--message", "Start")

    assert await commit(paths) == ["a.txt", "lib/deep/y.txt", "lib/x.txt", "src/b.txt"]


async def test_no_hook_filter_or_setting_that_the_agent_wrote_is_used(paths_of, tmp_path):
    paths = await opened(paths_of(env={"HOME": str(tmp_path)}))
    (program := tmp_path / "program").write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\ncat\n")
    program.chmod(0o755)
    settings = f"""[core]\nfsmonitor = {program}\n[diff]\nexternal = {program}
        [filter "x"]\nclean = {program}\nsmudge = {program}\n"""
    put(paths, {".gitattributes": "* filter=x -diff\n", "lib/x.txt": "x"})
    git(paths.root / "lib", "init", "--quiet")
    (tmp_path / ".gitconfig").write_text(settings)
    put(paths, {".git/config": settings, "lib/.git/config": settings})
    (paths.root / ".git/hooks").mkdir()
    for hook in ("pre-commit", "post-checkout", "post-index-change", "reference-transaction"):
        shutil.copy(program, paths.root / ".git/hooks" / hook)

    async with paths.branch() as branch:
        put(paths, {"a.txt": "planned\n"})
        assert "+planned" in await branch.git("diff-tree", "-p", "HEAD", await branch.tree())
        await branch.mark(Plan(id="1", title="A plan"))
        put(paths, {"a.txt": "changed\n"})
        await branch.go_back(*await branch.checkpoints.newest_first(), Attribution())

    assert (paths.root / "a.txt").read_text() == "planned\n"
    assert not (tmp_path / "ran").exists()


async def test_the_history_survives_the_agent_deleting_dot_git(paths):
    shutil.rmtree(paths.root / ".git")
    put(paths, {"a.txt": "changed\n"})
    await commit(paths)

    assert git(paths.root, "log", "--format=%s") == "Change a.txt\nA colleague's change"


async def test_an_undo_does_not_let_ignored_files_into_the_next_commit(paths):
    async with paths.branch() as branch:
        await branch.mark(Plan(id="1", title="Add a build"))
        put(paths, {".gitignore": "*.local\n", "my [keys].local": "x"})
        await branch.go_back(*await branch.checkpoints.newest_first(), Attribution())

    assert await commit(paths) == ["a.txt", "src/b.txt"]
    assert (paths.root / "my [keys].local").exists()


async def test_an_idle_checkouts_read_only_folders_are_removed_too(paths):
    (cache := paths.home / "go/pkg").mkdir(parents=True)
    (cache / "module.go").touch()
    cache.chmod(0o555)

    async with paths.branch() as branch:
        await branch.remove_files()

    assert not [*paths.root.parent.rglob("module.go")]


async def test_a_moved_data_folder_still_works(paths, tmp_path, upstream):
    put(paths, {"a.txt": "changed\n"})
    await commit(paths)
    (tmp_path / "data").rename(tmp_path / "restored")
    moved = CheckoutPaths(Remote(paths.remote.table, {}, tmp_path / "restored"), paths.name)

    await opened(moved)
    assert git(moved.root, "diff", "--name-only", "base") == "a.txt"


async def test_a_git_that_outlives_its_gateway_keeps_others_out(paths, tmp_path):
    """The alias leaves a process behind, as a gateway that is killed leaves its git."""
    os.mkfifo(gate := tmp_path / "gate")
    async with paths.branch() as branch:
        await branch.git("-c", f"alias.linger=!cat {gate} >/dev/null 2>&1 &", "linger")

    waiting = asyncio.create_task(commit(paths))
    done, _ = await asyncio.wait([waiting], timeout=0.5)
    gate.write_text("")

    assert not done and await waiting == ["a.txt", "src/b.txt"]


class Crash(BaseException):
    pass


@pytest.mark.slow
@pytest.mark.timeout(1800)
async def test_a_crash_at_any_git_call_loses_nothing(paths_of, upstream, monkeypatch, sample):
    real, left, start = Git.__call__, 0, upstream("rev-parse", "main")
    upstream.commit({"a.txt": "theirs\n"})
    later = upstream("rev-parse", "main")

    async def crashing(self, *args, **options):
        nonlocal left
        output = await real(self, *args, **options)
        if (left := left - 1) == 0:
            for lock in ("index.lock", "HEAD.lock", "config.lock", "packed-refs.lock"):
                (self.directory / lock).touch()
            raise Crash
        return output

    async def plan(paths):
        async with paths.branch() as branch:
            await branch.mark(Plan(id="1", title="A plan"))
        put(paths, {"a.txt": "changed\n", "new.txt": "new\n"})
        await commit(paths)

    async def merge(paths):
        upstream("update-ref", "refs/heads/main", later)
        await synced(paths)
        put(paths, {"a.txt": "both\n"})
        await commit(paths)

    async def undo(paths):
        async with paths.branch() as branch:
            tree, checkpoints = await branch.tree(), await branch.checkpoints.newest_first()
            for target in [one for one in checkpoints if one.tree != tree]:
                await branch.go_back(target, Attribution())

    async def idle(paths):
        put(paths, {"late.txt": "late\n"})
        async with paths.branch() as branch:
            await branch.remove_files()

    async def story(point):
        nonlocal left
        upstream("update-ref", "refs/heads/main", start)
        paths, left = paths_of(f"crash-{point}"), point
        for step in (plan, merge, undo, idle):
            try:
                await step(await opened(paths))
            except Crash:
                await step(await opened(paths))
        calls, left = point - left, 0
        await opened(paths)
        assert sorted(os.listdir(paths.root)) == [".git", "a.txt", "late.txt", "src"], point
        assert (paths.root / "a.txt").read_text() == "theirs\n", point
        assert git(paths.root, "status", "--short") == "", point
        assert git(paths.root, "diff", "--name-only", "base") == "late.txt", point
        return calls

    monkeypatch.setattr(Git, "__call__", crashing)
    calls = await story(0)
    assert calls > 80
    for point in sample(range(1, calls + 1), 6):
        await story(point)


@pytest.mark.parametrize("in_url", [False, True], ids=["token", "password in the url"])
async def test_credentials_reach_the_remote_but_no_argument_or_file(
    paths_of, github, tmp_path, monkeypatch, in_url
):
    started, real = [], asyncio.create_subprocess_exec
    monkeypatch.setattr(
        asyncio, "create_subprocess_exec", lambda *a, **k: started.extend(a) or real(*a, **k)
    )
    url = f"http://{f'bot:{TOKEN}@' * in_url}127.0.0.1:{github.port}/acme/app.git"
    paths = await opened(paths_of(url=url, forge="github", env={} if in_url else github.env))
    async with paths.branch() as branch:
        await paths.remote.push(branch.git, "HEAD", branch.name)

    assert len(github.upstream.published) == 1 and "push" in started
    stored = [path.read_bytes() for path in (tmp_path / "data").rglob("*") if path.is_file()]
    assert TOKEN not in repr([started, stored])


async def test_a_github_token_goes_to_no_other_host_unless_named_for_it(paths_of, github):
    table = {"url": f"{github.url}/acme/app.git", "env": {"GITHUB_TOKEN": TOKEN}}
    with pytest.raises(GitError, match="could not read Username"):
        await opened(paths_of(**table))
    assert github.git_logins == []

    paths = await opened(paths_of(**table, token_env="GITHUB_TOKEN"))
    assert (paths.root / "greeting.txt").exists()


async def test_a_look_at_the_files_does_not_stop_one_from_being_ignored_later(paths):
    put(paths, {"local.cfg": "private"})
    async with paths.branch() as branch:
        assert [*await branch.git.changes("HEAD", await branch.tree())] == ["local.cfg"]
    put(paths, {".gitignore": "local.cfg\n"})

    assert "local.cfg" not in await commit(paths)


@pytest.mark.parametrize(
    ("ours", "theirs", "afresh"),
    [
        (["ours"], ["ours", "a colleague's"], True),  # squashed, then edited
        (["ours", "one\n"], ["a colleague's"], True),  # undone, and never merged
        (["ours", "one\n"], ["ours"], False),  # squashed, then undone here only
        (["ours", "more"], ["ours"], False),
        (["ours"], ["a colleague's"], False),
    ],
)
async def test_a_branch_counts_as_merged_by_the_versions_of_its_files(
    paths, upstream, ours, theirs, afresh
):
    first = git(paths.root, "branch", "--show-current")
    for text in ours:
        put(paths, {"a.txt": text})
        await commit(paths)
    for text in theirs:
        upstream.commit({"a.txt": text, "odd\n:name": text})

    await opened(paths, "second thread")
    assert (git(paths.root, "branch", "--show-current") != first) is afresh


async def test_a_shallow_clone_is_refused_with_the_remedy(paths_of, upstream, tmp_path):
    upstream.commit({"a.txt": "two\n"})
    git(tmp_path, "clone", "--quiet", "--depth=1", f"file://{upstream.path}", "shallow")

    with pytest.raises(GitError, match="unshallow"):
        await opened(paths_of(url=str(tmp_path / "shallow")))


@pytest.mark.parametrize(
    ("general", "inherited"),
    [
        ("", {"branch", "token_env"}),
        ("git@Forge.example:acme/other.git", {"branch", "token_env"}),
        ("https://elsewhere.example/acme/other.git", {"branch"}),
    ],
)
def test_a_place_inherits_nothing_that_was_meant_for_another_repository(general, inherited):
    table = Repository(url=general, branch="develop", token_env="FORGE_TOKEN", github="acme/other")
    own = table.overridden_by(Repository(url="https://ana@forge.example:8443/acme/app.git"))

    assert own.model_fields_set == {"url", *inherited}
    assert (own.token_env == "FORGE_TOKEN") is ("token_env" in inherited)
