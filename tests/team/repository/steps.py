"""The steps that tests take, in a chat that has a repository or on a branch alone."""

import contextlib
from uuid import uuid4

from fakes.forges import table
from fakes.gateway import running
from fakes.repository import git
from gateway.team.repository import sync
from gateway.team.repository.attribution import Attribution
from gateway.team.repository.publishing import screening
from rig.script import call, result, say

BUILD = {"GATEWAY_DEFAULT_MODE": "build"}


@contextlib.asynccontextmanager
async def team(forge, toml="", env=None, **more):
    """A gateway on `forge`. `toml` goes on from the `[repository]` table."""
    settings = {"toml": table(forge) + toml, "env": forge.env | (env or {})}
    async with running(**settings, **more) as stage:
        yield stage
        assert not stage.violations()


READ = call("read_file", path="greeting.txt")


def write(text, path="greeting.txt"):
    return call("write_file", path=path, content=text)


def home(stage):
    [folder] = stage.bot.data.glob("repositories/*/*/git")
    return folder.parent


def log(stage, format="%s"):
    return git(home(stage) / "git", "log", f"--format={format}")


def content(stage, name="greeting.txt"):
    return (home(stage) / "files" / name).read_text()


async def approve(talk, by=None):
    await talk.click("Approve", by=by)
    await talk.stage.idle()


async def planned(talk, title, *steps, by=None):
    await talk.ask(call("submit_plan", title=title, plan="Do it."), *steps, say("Finished."))
    await approve(talk, by)


async def command(talk, name):
    await talk.command(name)
    await talk.stage.idle()


async def publish(talk, *steps, **arguments):
    """Returns what the model was told, whether or not it came to a card."""
    arguments = {"title": "Better a", "body": "Why."} | arguments
    await talk.ask(*steps, call("publish", **arguments), result("Result: "))
    await talk.stage.idle()
    if talk.labelled("Approve"):
        await approve(talk)
    return talk.text.rpartition("Result: ")[2]


def patches(talk):
    return [data.decode() for message in talk.messages for data in message.files.values()]


async def opened(paths, thread=None, *, uses_tools=True):
    """Begin a run with no gateway around it."""
    fetched = await paths.remote.fetch()
    async with paths.branch() as branch:
        await branch.open(thread or paths.name, Attribution(run_id=str(uuid4())), fetched)
        if uses_tools:
            await branch.bring_files()
    return paths


async def commit(paths):
    """End that run. Returns the committed paths."""
    async with paths.branch() as branch:
        await branch.finish(Attribution())
    return git(paths.directory, "ls-tree", "-rz", "--name-only", "HEAD").split("\0")[:-1]


def put(paths, files):
    for name, text in files.items():
        (paths.root / name).parent.mkdir(parents=True, exist_ok=True)
        (paths.root / name).write_bytes(text if isinstance(text, bytes) else text.encode())


async def synced(paths):
    return await sync.merge_others(paths, Attribution())


async def published(paths, title="A title"):
    """Push as `publish` does. Returns the branch's name."""
    fetched = await paths.remote.fetch()
    async with paths.branch() as branch:
        await branch.commit(Attribution())
        outgoing = await screening.make_fit(branch, fetched, title)
        await paths.remote.push(branch.git, "HEAD", branch.name, outgoing.large)
        return branch.name
