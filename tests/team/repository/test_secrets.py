"""No pushed commit holds a secret that the gateway knows."""

import subprocess

import pytest

from gateway.masking import keep_secret
from gateway.team.repository.git import GitError
from team.repository.steps import commit, opened, published, put

SECRET = "npm_Zx81/Qe7vKw2Lr5Ty9"
PLACES = {
    "text": {".npmrc": f"token={SECRET}\n"},
    "binary": {"dump.bin": b"\0\xff" + SECRET.encode() + b"\0"},
    "utf-16": {"notes.txt": SECRET.encode("utf-16")},
    "name": {f"{SECRET}.txt": "x"},
    "between chunks": {"big.bin": b"x" * (2**22 - 5) + SECRET.encode()},
}


def everything_in(upstream):
    dump = ["git", "cat-file", "--batch-all-objects", "--batch"]
    return subprocess.run(dump, cwd=upstream.path, capture_output=True, check=True).stdout


@pytest.mark.parametrize("files", PLACES.values(), ids=PLACES)
async def test_a_secret_stops_the_push_and_leaves_the_history_once_deleted(paths, upstream, files):
    keep_secret(SECRET)
    put(paths, {"a.txt": "first\n"})
    name = await published(paths)
    first = upstream("rev-parse", name)
    put(paths, files | {"a.txt": "second\n"})
    with pytest.raises(GitError, match="holds a secret") as refusal:
        await published(paths)
    assert SECRET not in str(refusal.value) and upstream("rev-parse", name) == first

    (paths.root / next(iter(files))).unlink()
    await published(paths, "Second")

    assert SECRET[:8].encode() not in everything_in(upstream).replace(b"\0", b"")
    assert upstream("log", "--format=%s %P", f"{first}..{name}") == f"Second {first}"
    assert upstream("show", f"{name}:a.txt") == "second"


async def test_a_secret_that_became_known_later_leaves_messages_too(paths, upstream):
    late = "late-secret-5f2a9c1e"
    put(paths, {f"{late}.cfg": late, "a.txt": "two\n"})
    await commit(paths)
    (paths.root / f"{late}.cfg").unlink()
    await commit(paths)
    keep_secret(late)

    await published(paths)
    assert late.encode() not in everything_in(upstream)


async def test_a_secret_that_the_repository_has_already_blocks_only_new_copies(paths, upstream):
    keep_secret(SECRET)
    upstream.commit({"old.cfg": f"{SECRET}\n"})
    await opened(paths)
    put(paths, {"old.cfg": f"{SECRET}\nmore\n"})
    await published(paths)

    put(paths, {"new.cfg": f"copy of {SECRET}\n"})
    with pytest.raises(GitError, match=r"new\.cfg holds a secret"):
        await published(paths)
