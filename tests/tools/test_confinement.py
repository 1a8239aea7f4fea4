"""What a confined command can and cannot reach, on each back end."""

import asyncio
import os
import resource
import shutil
import subprocess

import pytest

from fakes.listeners import listeners

OLD = [pytest.param(f"old {name}", marks=pytest.mark.slow) for name in ("bubblewrap", "landlock")]
ALL = ["bubblewrap", "landlock", *OLD]
on_every_release = pytest.mark.parametrize("backend", ALL, indirect=True)
on_bubblewrap = pytest.mark.parametrize("backend", ["bubblewrap"], indirect=True)


async def test_only_the_workspace_is_written_and_no_sibling_is_seen(run, root):
    (root.parent / "sibling").write_text("private")
    for options in ({}, {"read_only": [root.parent.parent]}):
        output = await run("touch a ../b; cat ../sibling", protected=[root.parent], **options)
        assert "private" not in output.text
        assert (root / "a").exists() and not (root.parent / "b").exists()
        (root / "a").unlink()


@on_every_release
async def test_a_file_that_may_be_read_keeps_its_content_mode_and_times(run, root):
    (file := root.parent / "file").write_text("kept")
    (root / "link").symlink_to(file)
    before = file.stat()
    python = (
        "open('link').read(); os.truncate('link', 0)",
        "os.open('link', os.O_RDONLY | os.O_TRUNC)",
        "os.fchmod(os.open('link', os.O_RDONLY), 0o777)",
        "os.setxattr('link', 'user.a', b'b')",
    )
    tries = "".join(f'python3 -ISc "import os; {one}";' for one in python)
    changes = "chmod 777 link ../file; touch -d 2001-01-01 link; chown $UID link; ln ../file hard"
    output = await run(f"cat link; {tries} {changes}; echo >> hard", read_only=[file])
    assert output.text.startswith("kept")
    assert file.stat().st_ctime_ns == before.st_ctime_ns


@on_every_release
async def test_its_own_files_and_processes_are_a_commands_to_change(run, root):
    output = await run(
        "set -e; mkdir d; echo > d/f; ln -s f d/l; chmod -R 750 d; touch -d @1000 d/f;"
        "chown -h $UID d/l;"
        "tar cf t d; cd $(mktemp -d); tar xf $OLDPWD/t; cp -a d e; git init -q; stat -c %a e/f;"
        "sleep 60 & kill $!; set -m; sleep 60 & kill -- -$!; nice true; ulimit -n 99"
    )
    assert output.text.startswith("750\n") and not output.is_error, output.text
    assert (root / "d/f").stat().st_mtime == 1000


@on_every_release
async def test_other_processes_are_out_of_reach(run):
    with subprocess.Popen(
        ["grep", "private"], stdin=subprocess.PIPE, env={"A": "private"}
    ) as other:
        pid, limit = other.pid, resource.prlimit(other.pid, resource.RLIMIT_NOFILE)
        nice = os.getpriority(os.PRIO_PROCESS, pid)
        text = (
            await run(
                f"cat /proc/{pid}/environ /proc/{pid}/cmdline; env;"
                f"prlimit --pid {pid} --nofile=9;"
                f"renice 19 -p {pid}; kill -9 {pid}"
            )
        ).text
        assert "PATH=" in text and "private" not in text and other.poll() is None
        assert resource.prlimit(pid, resource.RLIMIT_NOFILE) == limit
        assert os.getpriority(os.PRIO_PROCESS, pid) == nice


@on_every_release
async def test_protected_paths_cannot_be_read_changed_moved_or_made(run, root):
    (root / "conf/data").mkdir(parents=True)
    (root / "src").mkdir()
    kept = [root / name for name in (".env", "conf/key", "conf/data/db", "conf/a.pem")]
    for path in kept:
        path.write_text("private")
    protected = ["conf/key", root / "conf/data", "conf/data/db", "new/gateway.toml", "*.pem"]
    for command in (
        "mv conf moved; ln conf/key src/copy; mkdir new; echo x > new/gateway.toml; touch src/fine",
        "grep -r . .; echo x | tee .env conf/key conf/a.pem; rm -r conf .env",
    ):
        assert "private" not in (await run(command, protected=protected)).text
    assert {path.read_text() for path in kept} == {"private"} and (root / "src/fine").exists()
    assert not any(path.read_text() for path in root.glob("new/*"))


async def test_a_link_to_a_protected_file_cannot_be_replaced(run, root):
    (root.parent / "real.env").write_text("private")
    (root / ".env").symlink_to("../real.env")
    assert "private" not in (await run("cat .env; rm .env; echo forged > .env")).text
    assert (root / ".env").read_text() == "private"


async def test_git_and_read_only_paths_are_read_but_not_written(run, root):
    for folder in (root / ".git", root.parent / "tools"):
        folder.mkdir()
        (folder / "f").write_text("seen ")
    command = "cat .git/f ../tools/f; rm .git/f ../tools/f; mv .git old"
    assert "seen seen" in (await run(command, read_only=[root.parent / "tools"])).text
    assert (root / ".git/f").exists() and (root.parent / "tools/f").exists()


async def test_a_conversations_own_checkout_is_writable_beside_its_git(run, root):
    (root / ".git").mkdir()
    assert not (await run("touch new && mv new newer", shared=False)).is_error


async def test_a_read_only_link_may_lie_in_a_read_only_folder(run, root):
    tools, real = root.parent / "tools", root.parent / "real"
    tools.mkdir()
    real.write_text("seen")
    (tools / "link").symlink_to(real)
    output = await run("cat ../tools/link", read_only=[tools, tools / "link"])
    assert output.text == "seen\n[exit status 0]"
    assert not (await run("true", read_only=["/etc"], network=True)).is_error


@on_bubblewrap
async def test_a_read_only_host_brings_none_of_its_processes_or_devices(run):
    output = await run(": > /dev/null; cat /proc/1/comm", read_only=["/"])
    assert output.text == "bwrap\n[exit status 0]"


async def test_a_link_named_git_brings_nothing_in(run, root):
    (root.parent / "f").write_text("private")
    (root / ".git").symlink_to(root.parent)
    output = await run("cat .git/f")
    assert output.is_error and "private" not in output.text


@pytest.mark.parametrize(("network", "reached"), [(False, []), (True, ["tcp", "udp"])])
async def test_the_hosts_sockets_are_out_of_reach_unless_opened(run, root, network, reached):
    with listeners(root.parent) as (script, heard):
        assert "tried" in (await run(script, network=network)).text
        assert [kind for kind in heard() if not (network and kind == "abstract")] == reached


async def test_toolchains_work_without_the_credentials_beside_them(run, tmp_path, monkeypatch):
    home = tmp_path / "home"
    programs = {
        ".pyenv/shims/snake": "exec $PYENV_ROOT/versions/3/snake",
        ".pyenv/versions/3/snake": "echo pyenv",
        ".nvm/v20/bin/knot": "cat $(dirname $0)/../lib/name",
        ".cargo/bin/rustup": "cat $RUSTUP_HOME/toolchains/name",
        ".local/share/pipx/tool/bin/tool": "cat $SSL_CERT_FILE",
    }
    data = {".nvm/v20/lib/name": "nvm\n", ".rustup/toolchains/name": "rust\n", "ca.pem": "ca\n"}
    secrets = (".cargo/credentials.toml", ".nvm/v20/etc/npmrc", ".local/share/keyrings/a", ".netrc")
    scripts = {name: f"#!/bin/sh\n{text}\n" for name, text in programs.items()}
    for name, text in (scripts | data | dict.fromkeys(secrets, "private")).items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
        (home / name).chmod(0o700)
    (home / ".local/bin").mkdir()
    (home / ".local/bin/tool").symlink_to("../share/pipx/tool/bin/tool")
    folders = (".pyenv/shims", ".nvm/v20/bin", ".cargo/bin", ".local/bin", ".")
    bwrap = os.path.dirname(shutil.which("bwrap") or "/bin/sh")
    monkeypatch.setenv("PATH", ":".join([*(str(home / one) for one in folders), bwrap, os.defpath]))
    monkeypatch.delenv("RUSTUP_HOME", raising=False)
    for name, value in {"HOME": "", "PYENV_ROOT": ".pyenv", "SSL_CERT_FILE": "ca.pem"}.items():
        monkeypatch.setenv(name, str(home / value))
    reads = " ".join(str(home / name) for name in secrets)
    text = (await run(f"snake; knot; rustup; tool; cat {reads} 2>&-")).text
    assert text == "pyenv\nnvm\nrust\nca\n[exit status 1]"


@on_bubblewrap
async def test_only_listed_or_approved_hosts_are_reached(use, workspace, context):
    def greet(reader, writer):
        writer.write(b"hello\n")
        writer.close()

    async with await asyncio.start_server(greet, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        read = f"cat < /dev/tcp/127.0.0.1/{port}"
        listing = workspace(hosts=[f"127.0.0.1:{port}"])
        assert "hello" in (await use("execute_command", listing, command=read)).text
        asked = await use("execute_command", workspace(), command=read, hosts=[f"127.0.0.1:{port}"])
        assert "hello" not in asked.text and "only the operator" in asked.text
    connect = "exec 3<>/dev/tcp/127.0.0.1/${HTTPS_PROXY##*:}; cat <&3 & printf '%s\\r\\n' >&3"
    request = "'CONNECT example.com:443 HTTP/1.1' 'Host: example.com' ''; wait"
    text = (await use("execute_command", listing, command=f"{connect} {request}")).text
    assert "403" in text and 'hosts=["example.com"]' in text
    assert [fact.name for fact in context.run.facts] == [f"127.0.0.1:{port}", "example.com:443"]


@pytest.mark.parametrize("backend", ["landlock"], indirect=True)
@pytest.mark.parametrize("arguments", [{"hosts": ["example.com"]}, {"background": True}])
async def test_what_landlock_cannot_enforce_is_refused(use, workspace, root, arguments):
    output = await use("execute_command", workspace(), command="touch ran", **arguments)
    assert output.is_error and "needs bubblewrap" in output.text and not (root / "ran").exists()


@pytest.mark.parametrize(
    ("settings", "hosts", "contained"),
    [
        ({}, [], True),
        ({"hosts": ["*.example.com"]}, ["a.example.com"], True),
        ({"hosts": ["*.example.com"]}, ["example.org"], False),
        ({"shared": True}, [], False),
        ({"network": True}, [], False),
        ({"pass_env": ["TOKEN"]}, [], False),
    ],
)
@pytest.mark.parametrize("backend", ["bubblewrap", "landlock", "off"], indirect=True)
def test_which_commands_are_contained(workspace, backend, settings, hosts, contained):
    tools = {tool.name: tool for tool in workspace(**{"shared": False} | settings).tools()}
    tool = tools["execute_command"]
    display, reach = tool.describe(tool.check({"command": "ls", "hosts": hosts}))
    assert reach.contained == (contained and backend != {"mode": "off"})
    assert ("try_command" in tools) == (backend != {"mode": "off"})
    if hosts == ["example.org"]:
        assert reach.asks and not reach.grants and display.blocks[1].text == "example.org"


async def test_pip_and_node_are_given_the_systems_certificates(run, monkeypatch):
    for name in ("SSL_CERT_FILE", "PIP_CERT", "NODE_EXTRA_CA_CERTS"):
        monkeypatch.delenv(name, raising=False)
    output = await run('grep -l "BEGIN CERTIFICATE" "$PIP_CERT" "$NODE_EXTRA_CA_CERTS"')
    assert output.text.count("/etc/") == 2 and not output.is_error
