"""Content that lies outside the repository's own commits."""

import hashlib
import shutil
from pathlib import PurePosixPath

import pytest
from aiohttp import web

from fakes.forge import TOKEN
from fakes.repository import Upstream, git
from gateway.masking import keep_secret
from gateway.team.repository.checkout import Checkout
from gateway.team.repository.git import GitError
from gateway.tools.sandbox.sandbox import Sandbox
from rig.server import Server
from team.repository.steps import commit, opened, published, put, synced

needs_lfs = pytest.mark.skipif(not shutil.which("git-lfs"), reason="git-lfs is not installed")
TRACKED = {".gitattributes": "*.bin filter=lfs diff=lfs merge=lfs -text\n"}


def repository(folder, files):
    folder.mkdir()
    (made := Upstream(folder)).commit(files)
    return made


@pytest.fixture
def library(tmp_path, upstream):
    library = repository(tmp_path / "library", {"lib.py": "v1\n"})
    upstream.link("vendor/lib", library, "../../library/app.git")
    return library


class LfsServer(Server):
    def __init__(self, *contents):
        super().__init__()
        self.objects = {hashlib.sha256(data).hexdigest(): data for data in contents}
        self.logins = []  # one for each request
        self.app.router.add_post("/objects/batch", self._batch)
        self.app.router.add_route("*", "/data/{id}", self._data)

    async def _batch(self, request):
        self.logins.append(request.headers.get("Authorization"))
        asked = await request.json()
        objects = [
            one | {"actions": {asked["operation"]: {"href": f"{self.url}/data/{one['oid']}"}}}
            for one in asked["objects"]
        ]
        return web.json_response({"objects": objects}, content_type="application/vnd.git-lfs+json")

    async def _data(self, request):
        if request.method == "PUT":
            self.objects[request.match_info["id"]] = await request.read()
        found = self.objects.get(request.match_info["id"])
        return web.Response(body=found, status=200 if found else 404)

    def files(self, **contents):
        """The commit's side of it: pointers, and this server's address."""
        pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize {}\n"
        pointers = {
            f"{name}.bin": pointer.format(hashlib.sha256(data).hexdigest(), len(data))
            for name, data in contents.items()
        }
        return TRACKED | {".lfsconfig": f"[lfs]\nurl = {self.url}\n"} | pointers


async def test_submodules_are_checked_out_followed_and_exported(
    paths_of, upstream, library, tmp_path
):
    library.link("deep", repository(tmp_path / "deep", {"deep.py": "deep\n"}), "../../deep/app.git")
    paths = await opened(paths_of())
    assert (paths.root / "vendor/lib/lib.py").read_text() == "v1\n"
    assert git(paths.root, "status", "--short") == ""

    upstream.link("vendor/lib", library, "../../library/app.git")
    await opened(paths)
    await Checkout(paths, sandbox=Sandbox()).export("HEAD", tmp_path / "copy")
    for root in (paths.root, tmp_path / "copy"):
        assert (root / "vendor/lib/deep/deep.py").read_text() == "deep\n"
    assert await commit(paths) == [".gitmodules", "a.txt", "src/b.txt", "vendor/lib"]


@pytest.mark.slow
async def test_no_address_counts_but_the_default_branchs(paths_of, upstream, library, tmp_path):
    private = repository(tmp_path / "private", {"private.txt": "x"})
    paths = await opened(paths_of())
    put(paths, {".gitmodules": f'[submodule "x"]\npath = vendor/lib\nurl = {private.path}\n'})
    name = await published(paths)
    upstream.link("other", private, str(private.path), name)
    await synced(paths)

    assert not [*paths.root.rglob("private.txt")] and (paths.root / "vendor/lib/lib.py").exists()
    assert paths.missing == [
        "the submodule other is empty: the default branch gives no address for it"
    ]


@pytest.mark.slow
async def test_a_submodule_on_another_host_gets_no_credentials(paths_of, github, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    async with type(github)(tmp_path / "elsewhere") as other:
        await other.push({"lib.py": "x"})
        github.upstream.link("lib", other.upstream, f"{other.url}/acme/app.git")
        github.upstream.link("local", other.upstream, str(other.upstream.path))
        paths = await opened(paths_of(**github.settings, env=github.env))

    assert other.git_logins == [] and TOKEN in github.git_logins[0]
    assert "could not read Username" in paths.missing[0]
    assert "only on the repository's own host" in paths.missing[1]


async def test_an_ssh_submodule_on_the_repositorys_own_host_uses_its_token(paths_of, github):
    github.upstream.link("self", github.upstream, "git@127.0.0.1:acme/app.git")
    paths = await opened(paths_of(**github.settings, env=github.env))

    assert not paths.missing and (paths.root / "self/greeting.txt").exists()


async def test_what_is_written_in_a_submodule_is_refused_or_kept(paths_of, upstream, library):
    paths = await opened(paths_of())
    checkout = Checkout(paths, sandbox=Sandbox())
    assert "is a submodule" in checkout.why_read_only(PurePosixPath("vendor/lib/new.py"))
    assert checkout.why_read_only(PurePosixPath("vendor/library.py")) is None

    put(paths, {"vendor/lib/lib.py": "edited\n", "vendor/lib/new.py": "new\n"})  # by a command
    library.commit({"lib.py": "v2\n"})
    upstream.link("vendor/lib", library, "../../library/app.git")
    await opened(paths)
    with pytest.raises(GitError, match=r"vendor/lib/lib\.py, vendor/lib/new\.py changed inside"):
        await synced(paths)
    with pytest.raises(GitError, match="inside a submodule"):
        async with paths.branch() as branch:
            await branch.remove_files()
    assert (paths.root / "vendor/lib/lib.py").read_text() == "edited\n"

    for name in ("lib.py", "new.py"):
        (paths.root / "vendor/lib" / name).unlink()
    await commit(paths)
    assert (paths.root / "vendor/lib/lib.py").read_text() == "v1\n"
    await opened(paths)
    assert (paths.root / "vendor/lib/lib.py").read_text() == "v2\n"


async def test_a_checkout_from_before_submodules_gains_them_and_keeps_its_work(
    paths_of, upstream, library
):
    paths = await opened(paths_of())
    put(paths, {"a.txt": "ours\n"})
    await commit(paths)
    (paths.root / "vendor/lib/lib.py").unlink()
    for file in (*paths.directory.glob("submodules*"), paths.directory / "missing"):
        file.unlink()

    await opened(paths)
    assert (paths.root / "vendor/lib/lib.py").exists()
    assert git(paths.root, "diff", "--name-only", "base") == "a.txt"


async def test_removing_a_submodule_is_committed(paths_of, library):
    paths = await opened(paths_of())
    shutil.rmtree(paths.root / "vendor/lib")

    assert "vendor/lib" not in await commit(paths)
    put(paths, {"vendor/lib/lib.py": "our own copy\n"})
    assert "vendor/lib/lib.py" in await commit(paths)


@needs_lfs
@pytest.mark.slow
async def test_lfs_files_come_and_go_by_the_default_branchs_address_alone(paths_of, github):
    async with LfsServer(b"old") as server, LfsServer() as agents:
        await github.push(server.files(model=b"old"))
        paths = await opened(paths_of(**github.settings, env=github.env))
        assert (paths.root / "model.bin").read_bytes() == b"old"
        assert git(paths.root, "status", "--short") == ""

        put(paths, agents.files(absent=b"absent") | {"model.bin": b"new"})
        name = await published(paths)
        async with paths.branch() as branch:
            await branch.remove_files()
        await opened(paths)

    assert b"new" in server.objects.values() and not agents.logins and not any(server.logins)
    assert "oid sha256:" in github.upstream("show", f"{name}:model.bin")
    assert (paths.root / "model.bin").read_bytes() == b"new"


@needs_lfs
@pytest.mark.slow
async def test_lfs_content_is_screened_and_fetched_once_it_can_be(paths_of, upstream):
    keep_secret(secret := "lfs-secret-77c1d0")
    async with LfsServer() as server:
        upstream.commit(server.files(model=b"late"))
        server.objects = {hashlib.sha256(b"late").hexdigest(): b"torn"}
        paths = await opened(paths_of())
        assert "LFS files are only pointers" in paths.missing[0]

        server.objects = {hashlib.sha256(b"late").hexdigest(): b"late"}
        await opened(paths)
        assert (paths.root / "model.bin").read_bytes() == b"late" and not paths.missing

        put(paths, {"keys.bin": secret})
        with pytest.raises(GitError, match=r"keys\.bin holds a secret"):
            await published(paths)
