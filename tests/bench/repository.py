"""Talking, reading, searching and committing in a repository of 50,000 files."""

import asyncio
import resource
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

from fakes.repository import git
from gateway.tools.workspace.workspace import Workspace
from rig import Stage
from rig.script import call

FILES, NEW_FILES = 50_000, 3_000
MAKE = f"mkdir node_modules; for n in $(seq {NEW_FILES}); do echo $n > node_modules/$n; done"
TURNS = {
    "hi in a new thread": (),
    "the first read_file": (call("read_file", path="0/0.js"),),
    "hi once the files are there": (),
    f"making and committing {NEW_FILES:,} files": (call("execute_command", command=MAKE),),
}
PATTERNS = ("parseOrder4242", r"function \w+4242\(", r"\babsent\b", "parseOrder")


def fill(folder):
    """Files of 1 kB. One in ten is not ASCII."""

    def file(n):
        text = f"// By {'Zoe' if n % 10 else 'Zoë'}\nfunction parseOrder{n}(order) {{\n"
        text += "".join(f"  order.total += price(order.items[{line}]);\n" for line in range(24))
        return f"M 100644 inline {n // 100}/{n}.js\ndata <<END\n{text}}}\nEND\n"

    git(folder, "init", "--quiet", "--bare", "--initial-branch=main")
    commit = "commit refs/heads/main\ncommitter A <a@example.com> 0 +0000\ndata 0\n"
    stream = (commit + "".join(map(file, range(FILES)))).encode()
    subprocess.run(["git", "fast-import", "--quiet"], cwd=folder, input=stream, check=True)


async def turns(stage):
    await stage.dm().turn()  # fetches the mirror
    talk, data = stage.dm(), stage.bot.data
    for name, steps in TURNS.items():
        started, cpu = time.monotonic(), stage.bot.usage().cpu_s
        await talk.turn(*steps)
        seconds, cpu = time.monotonic() - started, stage.bot.usage().cpu_s - cpu
        files = sum(1 for _ in data.glob("repositories/*/*/files/[!.]*/*"))
        objects = sum(1 for _ in data.glob("repositories/*/*/git/objects/[!i]*/*"))
        print(f"{name}: {seconds:.2f} s, {cpu:.2f} s of CPU, {files:,} files, {objects} of git's")
    assert stage.model_saw(f"Warning: {NEW_FILES:,} new files")


async def searches(root, rounds=5):
    grep = next(tool for tool in Workspace("w", root).tools() if tool.name == "grep")
    for pattern in PATTERNS:
        ours, gits = [], []
        for _ in range(rounds):
            start = _cpu()
            found = await grep.run({"pattern": pattern}, None)
            ours.append((middle := _cpu()) - start)
            plain = subprocess.run(["git", "grep", "-nP", pattern], cwd=root, capture_output=True)
            gits.append(_cpu() - middle)
            assert ("(no matches)" in found.text) == (not plain.stdout) and not found.is_error
        print(f"grep {pattern}: {median(ours):.2f} s of CPU, git grep {median(gits):.2f} s")


def _cpu():
    """Seconds, of this process and of those that it has waited for."""
    uses = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(use.ru_utime + use.ru_stime for use in uses)


async def measure():
    stage = Stage("gateway run", env={"GATEWAY_DEFAULT_MODE": "build"}, patience=300, start=False)
    with tempfile.TemporaryDirectory() as remote:
        fill(Path(remote))
        async with stage:
            toml = f'[repository]\nurl = "{remote}"\n[permissions.tools]\nexecute_command = "allow"'
            (stage.bot.home / "gateway.toml").write_text(toml)
            await stage.bot.start()
            await turns(stage)
            await searches(next(stage.bot.data.glob("repositories/*/*/files/0")).parent)


if __name__ == "__main__":
    asyncio.run(measure())
