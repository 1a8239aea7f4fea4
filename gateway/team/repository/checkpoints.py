"""What `/undo` goes back to: for each approved plan, the files as they would be without it."""

from gateway.team.repository import merging
from gateway.team.repository.attribution import Plan
from gateway.team.repository.git import Git, read, write


class Checkpoint(Plan):
    """The files without one plan and the thread's work since."""

    commit: str
    tree: str


class Checkpoints:
    """The checkpoints of one branch."""

    def __init__(self, git: Git, branch: str) -> None:
        self._git, self._prefix = git, f"refs/plans/{branch}/"
        self._landed = git.directory / "landed"

    async def newest_first(self) -> list[Checkpoint]:
        """All of them."""
        columns = "--format=%(refname) %(objectname) %(tree) %(contents)%00"
        listed = await self._git("for-each-ref", "--sort=-refname", columns, self._prefix)
        found = []
        for line in listed.split("\0")[:-1]:
            ref, commit, tree, message = line.strip().split(" ", 3)
            id, (title, _, text) = ref.removeprefix(self._prefix), message.partition("\n\n")
            found.append(Checkpoint(id=id, title=title, text=text, commit=commit, tree=tree))
        return found

    async def add(self, plan: Plan, tree: str = "HEAD^{tree}") -> None:
        """Make or replace the plan's checkpoint."""
        commit = await self._git.commit(tree, f"{plan.title}\n\n{plan.text}")
        await self._git.set_refs({self._prefix + plan.id: commit})

    async def drop_from(self, target: Checkpoint) -> None:
        """Delete `target` and all later ones."""
        spent = (one.id for one in await self.newest_first() if one.id >= target.id)
        await self._git.set_refs(dict.fromkeys(self._prefix + id for id in spent))

    async def take_in(self, before: str, after: str, into: "Checkpoints | None" = None) -> None:
        """Give each one other people's change, so that going back to it does not take that back."""
        for one in await self.newest_first():
            await (into or self).add(one, await merging.apply(self._git, one.tree, before, after))

    async def note_landed(self) -> None:
        """Record that the default branch has the work of every plan so far."""
        if found := await self.newest_first():
            write(self._landed, found[0].id)

    async def unmerged(self) -> list[Checkpoint]:
        """Those of the plans whose work the default branch lacks, oldest first."""
        return [one for one in await self.newest_first() if one.id > read(self._landed)][::-1]
