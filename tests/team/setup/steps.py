"""A repository with a set-up, and threads that work on it with no gateway around them."""

from gateway.tasks import Tasks
from gateway.team.repository.branch import CheckoutPaths
from gateway.team.repository.remote import Remote
from gateway.team.settings import Repository
from gateway.team.setup.checks import run_checks
from gateway.team.setup.extension import Setups
from gateway.tools.context import WorkspaceContext
from gateway.tools.sandbox.sandbox import Sandbox
from team.repository.steps import commit, opened

# Like a virtual environment, what it makes holds absolute paths: in a script, a link and HOME.
SETUP = """
mkdir .env && cp deps.txt .env/installed && date +%s%N > .env/built
code=$(ls $PWD/code.*)
echo "cat $code $PWD/.env/installed $HOME/.tool" > .env/run && chmod 500 .env/run
ln -s $code .env/link && echo tool > ~/.tool
"""
FILES = {"code.txt": "main\n", "deps.txt": "left 1\n", "setup.sh": SETUP, "README": "Hi\n"}


class Team:
    def __init__(self, data, upstream, **sandbox):
        self.data, self.upstream, self.sandbox = data, upstream, sandbox
        self.tasks, self.facts, self.held = Tasks(), [], []
        self.settings, self.env = {"setup": "sh setup.sh"}, {}

    async def thread(self, name):
        table = Repository(url=str(self.upstream.path), **self.settings)
        paths = await opened(CheckoutPaths(Remote(table, self.env, self.data), name))
        sandbox = Sandbox(env=self.env, **self.sandbox)
        setups = Setups(None, None, self.tasks)
        return Thread(self, setups.checkout(paths, "place", sandbox=sandbox, protected=self.data))

    @property
    def builds(self):
        return sum(fact.outcome == "ran" for fact in self.facts)

    async def end_run(self):
        while self.held:
            await self.held.pop()()

    async def record(self, fact):
        self.facts.append(fact)

    async def hold(self, cleanup, *, if_lost=""):
        self.held.append(cleanup)


class Thread:
    def __init__(self, team, checkout):
        self.checkout, self.paths, self.root = checkout, checkout.paths, checkout.root
        self.context = WorkspaceContext(
            "r", None, {}, {}, checkout.id, "call", "ana", team, workspace=checkout
        )

    async def run(self, command, tool="execute_command"):
        [found] = (one for one in self.checkout.tools() if one.name == tool)
        return (await found.run({"command": command}, self.context)).text

    async def output(self, command, tool="execute_command"):
        """The words that a command printed, without the remarks in brackets."""
        lines = (await self.run(command, tool)).splitlines()
        assert lines[-1] == "[exit status 0]", lines
        return " ".join(line for line in lines if not line.startswith("["))

    async def commit(self):
        return await commit(self.paths)

    async def checks(self):
        await self.commit()
        async with self.paths.branch() as branch:
            head = await branch.git("rev-parse", "HEAD")
        return await run_checks(head, self.context)


def bytes_under(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
