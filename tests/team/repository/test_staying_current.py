"""Fetching, following the default branch, merging, and undoing among other people's commits."""

import pytest

from fakes.repository import git
from gateway.team.repository import remote
from gateway.team.repository.attribution import Attribution, Plan
from gateway.team.repository.git import GitError
from team.repository.steps import commit, opened, published, put, synced

LINES = "".join(f"line {number}\n" for number in range(12))


async def plan(paths, id, files):
    async with paths.branch() as branch:
        await branch.mark(Plan(id=id, title=f"Plan {id}"))
    put(paths, files)
    await commit(paths)


async def undo(paths):
    async with paths.branch() as branch:
        tree, checkpoints = await branch.tree(), await branch.checkpoints.newest_first()
        await branch.go_back(next(one for one in checkpoints if one.tree != tree), Attribution())


def text(paths, name="a.txt"):
    return (paths.root / name).read_text()


async def test_a_recent_fetch_does_until_it_is_expired(paths, upstream):
    first = (await paths.remote.fetch(60)).tip
    upstream.commit({"a.txt": "later\n"})
    assert (await paths.remote.fetch(60)).tip == first

    paths.remote.expire()
    assert (await paths.remote.fetch(60)).tip == upstream("rev-parse", "main")


async def test_joining_the_mirrors_packs_keeps_what_a_branch_borrows(paths, upstream, monkeypatch):
    monkeypatch.setattr(remote, "_MOST_PACKS", 1)
    put(paths, {"ours.txt": "ours\n"})
    await commit(paths)
    tree = upstream("rev-parse", "main:src")
    for message in ("A new start", "Another"):  # so no ref of the mirror reaches the branch's base
        upstream("update-ref", "HEAD", upstream("commit-tree", tree, "-m", message))
        await paths.remote.fetch()

    assert len([*paths.remote.mirror.glob("objects/pack/*.pack")]) < 3
    assert git(paths.root, "show", "base:a.txt") == "one"


async def test_places_that_share_a_mirror_keep_their_own_branch(paths, paths_of, upstream):
    upstream.commit({"a.txt": "released\n"}, "release")
    other = await opened(paths_of("other", branch="release"))

    assert text(other) == "released\n" and paths.remote.last_fetch.default == "main"


@pytest.mark.parametrize("ref", ["refs/pull/12/head", "refs/merge-requests/12/head"])
async def test_branches_tags_and_pull_requests_can_be_read(paths, upstream, ref):
    upstream.commit({"a.txt": "proposed\n"}, "fork")
    upstream("update-ref", ref, "fork")
    upstream("branch", "--move", "fork", "feature/x")
    upstream("tag", "--annotate", "--message", "One", "v1", "main")
    await opened(paths)

    assert git(paths.root, "show", "pull/12/head:a.txt") == "proposed"
    assert git(paths.root, "diff", "--name-only", "origin/HEAD", "origin/feature/x") == "a.txt"
    assert git(paths.root, "describe") == "v1"

    upstream("branch", "--delete", "--force", "feature/x")
    await opened(paths)
    assert "feature" not in git(paths.root, "branch", "--all")


async def test_only_a_thread_with_no_unmerged_work_follows_the_default_branch(paths, upstream):
    name = paths.branch_name
    upstream.commit({"a.txt": "today\n"})
    await opened(paths)
    assert (text(paths), paths.branch_name) == ("today\n", name)

    upstream("update-ref", "refs/heads/main", "main~")  # forced back by its owners
    await opened(paths)
    assert text(paths) == "one\n"

    put(paths, {"ours.txt": "ours\n"})  # never committed: its run was stopped
    upstream.commit({"a.txt": "tomorrow\n"})
    await opened(paths)
    assert (text(paths), text(paths, "ours.txt")) == ("one\n", "ours\n")
    assert git(paths.root, "show", "origin/main:a.txt") == "tomorrow"


async def test_a_change_made_between_runs_is_not_lost_to_the_default_branch(paths, upstream):
    await commit(paths)
    put(paths, {"a.txt": "by hand\n"})
    upstream.commit({"other.txt": "theirs\n"})

    await opened(paths)
    assert text(paths) == "by hand\n"


@pytest.mark.slow
async def test_after_a_squash_the_thread_goes_on_with_a_new_branch_and_can_undo(paths, upstream):
    upstream.commit({"a.txt": LINES})
    await opened(paths)
    await plan(paths, "1", {"a.txt": LINES.replace("line 1\n", "ours\n")})
    old = await published(paths)
    upstream.commit({"a.txt": (theirs := LINES.replace("line 10", "theirs"))})
    upstream.commit({"a.txt": theirs.replace("line 1\n", "ours\n")})

    await opened(paths)
    assert paths.branch_name != old
    assert git(paths.root, "rev-parse", "HEAD") == upstream("rev-parse", "main")

    await undo(paths)
    assert text(paths) == theirs


async def test_the_forges_word_that_it_merged_is_enough(paths, upstream):
    await plan(paths, "1", {"a.txt": "ours\n"})
    name = await published(paths)
    upstream.commit({"a.txt": "ours, as the maintainer reworded it\n"})
    await opened(paths)
    assert text(paths) == "ours\n"

    await paths.note_merged(name, upstream("rev-parse", name))
    await opened(paths)
    assert "reworded" in text(paths)


async def test_an_undo_that_is_not_published_yet_keeps_the_branch(paths, upstream):
    await plan(paths, "1", {"a.txt": "ours\n"})
    name = await published(paths)
    await undo(paths)
    upstream.commit({"other.txt": "theirs\n"})

    await opened(paths)
    assert paths.branch_name == name and not (paths.root / "other.txt").exists()


async def test_conflicts_leave_markers_and_the_next_commit_is_the_merge(paths, upstream):
    await plan(paths, "1", {"a.txt": "ours\n", "src/b.txt": "ours\n"})
    name, ours = await published(paths), git(paths.root, "rev-parse", "HEAD")
    upstream.commit({"a.txt": "theirs\n", "new.txt": "new\n"})

    report = await synced(paths)
    assert "hold conflict markers: a.txt." in report
    assert text(paths) == f"<<<<<<< {name}\nours\n=======\ntheirs\n>>>>>>> origin/main\n"
    with pytest.raises(GitError, match=r"a\.txt holds conflict markers"):
        await published(paths)

    put(paths, {"a.txt": "both\n"})
    await commit(paths)
    assert git(paths.root, "log", "-1", "--format=%P").split() == [ours, paths.base_commit]
    assert git(paths.root, "diff", "--name-only", "base").split() == ["a.txt", "src/b.txt"]
    assert "nothing new" in await synced(paths)


@pytest.mark.slow
async def test_half_removed_or_copied_markers_are_in_no_published_commit(paths, upstream):
    await plan(paths, "1", {"a.txt": "ours\n"})
    upstream.commit({"a.txt": "theirs\n"})
    await synced(paths)
    put(paths, {"copy.txt": text(paths), "a.txt": "ours\r\n=======\r\ntheirs\r\n"})
    with pytest.raises(GitError, match=r"a\.txt holds conflict .* copy\.txt holds conflict"):
        await published(paths)

    put(paths, {"copy.txt": "x\n", "a.txt": "both\n", "guide.rst": "Merging\n=======\n"})
    name = await published(paths)
    history = upstream("log", "--patch", "-m", f"main..{name}", "--", "*.txt")
    assert "<<<<<<<" not in history and "=======" not in history
    assert upstream("merge-base", "main", name) == upstream("rev-parse", "main")


async def test_undo_takes_back_nobody_elses_work(paths, upstream):
    await plan(paths, "1", {"a.txt": "ours\n", "mine.txt": LINES, "gone.txt": "ours\n"})
    name = await published(paths)
    upstream.commit({"review.txt": "a fix\n", "mine.txt": f"{LINES}reviewed\n"}, name)
    upstream.commit({"a.txt": "theirs\n", "main.txt": "theirs\n"})
    await synced(paths)
    put(paths, {"a.txt": "both\n"})
    await commit(paths)

    await undo(paths)
    assert git(paths.root, "diff", "--name-only", "base").split() == ["mine.txt", "review.txt"]
    assert text(paths) == "theirs\n" and text(paths, "mine.txt").endswith("reviewed\n")
    before = upstream("rev-parse", name)
    await published(paths)
    assert upstream("merge-base", before, name) == before


async def test_a_merge_that_changes_gitignore_commits_nothing_that_was_ignored(paths, upstream):
    upstream.commit({".gitignore": "*.local\n"})
    await opened(paths)
    put(paths, {"keys.local": "x"})
    upstream.commit({".gitignore": ""})
    await opened(paths)

    assert "keys.local" not in await commit(paths)


async def test_the_first_commit_of_an_empty_repository_can_be_merged(paths_of, upstream):
    start = upstream("rev-parse", "main")
    upstream("update-ref", "-d", "refs/heads/main")
    paths = await opened(paths_of())
    await plan(paths, "1", {"ours.txt": "ours\n"})
    upstream("update-ref", "refs/heads/main", start)

    await synced(paths)
    assert git(paths.root, "diff", "--name-only", "base") == "ours.txt"


async def test_the_remote_tells_which_files_of_two_branches_conflict(paths, upstream):
    upstream.commit({"a.txt": "ours\n"}, "feature")
    assert await paths.remote.conflicts("feature", "main") == []
    upstream.commit({"a.txt": "theirs\n"})
    assert await paths.remote.conflicts("feature", "main") == ["a.txt"]
