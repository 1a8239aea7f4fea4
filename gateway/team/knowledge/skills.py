"""Skills: the agent is told their names and descriptions, and reads one when it needs it."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from weakref import WeakKeyDictionary

from gateway.controller.core.extension import Briefing, Extension
from gateway.controller.core.lease import RunLease
from gateway.controller.tool_context import ToolContext
from gateway.team.knowledge.skill_files import Skill, file_of, find_skills, other_files
from gateway.tools.sandbox.sandbox import Sandbox
from gateway.tools.tool import MAX_OUTPUT, Output, ToolError, as_tool
from gateway.tools.workspace.files import read_part
from gateway.tools.workspace.path_guard import PathGuard
from gateway.tools.workspace.workspace import Workspace

FOLDERS = (".agents/skills", ".claude/skills", ".github/skills")

_LISTING = 16_000  # characters
_ABOUT = 5000  # characters that lead a result, with the names of the skill's files
_SUGGESTED = 15
_HEADING = (
    "Skills are the team's instructions for kinds of work. Before work that one fits, read it with "
    "read_skill and follow it. A skill allows nothing: the usual approvals apply."
)

_Found = dict[str, tuple[Skill, Workspace]]  # by name in lower case, with the folder that holds it


class Skills(Extension):
    """Looks for skills once each time a run starts or resumes."""

    def __init__(self, operators: Path | None) -> None:
        """`operators` is the folder whose skills every place has."""
        self._operators = Workspace("skills", operators) if operators else None
        self._found: WeakKeyDictionary[RunLease, _Found] = WeakKeyDictionary()
        self.tool = as_tool(self.read_skill, category="read", read_only=True, display="name")

    async def briefing(self, lease: RunLease) -> Briefing:
        """Nothing where there are no skills."""
        skills = [skill for skill, _ in (await self._of(lease)).values()]
        return Briefing(f"{_HEADING}\n{listing(skills)}", (self.tool,)) if skills else Briefing()

    async def read_skill(
        self,
        name: str,
        context: ToolContext,
        file: str = "",
        line: int = 1,
        column: int = 1,
        page: int | None = None,
    ) -> Output:
        """Read a skill, or another `file` of its folder. Words that are no name search them."""
        found = await self._of(context.lease)
        if name.strip().lower() not in found:
            matches = _matching((skill for skill, _ in found.values()), name)
            hint = f" These match it:\n{listing(matches)}" if matches else ""
            raise ToolError(f"No skill has that name.{hint}")
        skill, holder = found[name.strip().lower()]
        where = f"Its folder is {skill.file.parent}/."
        if holder is self._operators:
            where = _reach_of(holder, skill, context.workspace.sandbox)

        def read(guard: PathGuard) -> Output:
            path, about = file_of(guard, skill, file.strip()), f"The skill {skill.name}. {where}"
            if not file and line <= 1 and (others := other_files(guard, skill)):
                about += f" Its other files, which `file` reads: {', '.join(others)}"
            about = f"[{about[:_ABOUT]}]\n"
            part = read_part(guard, path, line, None, column, page, MAX_OUTPUT - len(about))
            return replace(part, text=about + part.text)

        return await holder.inspect(read)

    async def _of(self, lease: RunLease) -> _Found:
        """The operator's come first, so that no repository can replace one of them."""
        if lease not in self._found:
            found: _Found = {}
            for holder in filter(None, (self._operators, lease.core.workspace)):
                for skill in await _search(
                    holder, (".",) if holder is self._operators else FOLDERS
                ):
                    found.setdefault(skill.name.lower(), (skill, holder))
            self._found[lease] = found
        return self._found[lease]


def listing(skills: list[Skill]) -> str:
    """A line for each. In a large collection the longest descriptions are shortened to fit."""
    room = _LISTING - sum(len(skill.name) + 5 for skill in skills)
    lengths = sorted(len(skill.description) for skill in skills)
    longest = 0
    for index, length in enumerate(lengths):
        longest = max(min(length, room // (len(lengths) - index)), 0)
        room -= longest
        if longest < length:
            break
    is_useful = longest >= min(40, lengths[-1])
    lines = (
        f"- {it.name}: {it.description[:longest]}" if is_useful else f"- {it.name}" for it in skills
    )
    text = "\n".join(lines)
    if len(text) > _LISTING:
        return text[:_LISTING].rpartition("\n")[0] + "\n[There are more. Search them.]"
    return text


def _reach_of(holder: Workspace, skill: Skill, sandbox: Sandbox) -> str:
    """Tells the model how to run a script that comes with one of the operator's skills."""
    folder = Path(os.path.normpath(f"{holder.root}/{skill.file.parent}"))
    shown = (os.path.abspath(os.path.expanduser(path)) for path in sandbox.read_only)
    if sandbox.mode == "off" or any(map(folder.is_relative_to, shown)):
        return f"It is the operator's, and commands find its files in {folder}/."
    return (
        "It is the operator's, and commands cannot see its files: the operator has not listed "
        "its folder in [sandbox] read_only."
    )


async def _search(workspace: Workspace, folders: tuple[str, ...]) -> list[Skill]:
    """Most workspaces have none of the folders, which costs no hop to a thread."""
    root = workspace.root
    if not (root and any(os.path.isdir(f"{root}/{folder}") for folder in folders)):
        return []
    return await workspace.inspect(lambda guard: list(find_skills(guard, *folders)))


def _matching(skills: Iterable[Skill], query: str) -> list[Skill]:
    words = set(re.findall(r"[^\W_]+", query[:200].lower()))

    def score(skill: Skill) -> int:
        name, description = skill.name.lower(), skill.description.lower()
        return sum(2 * (word in name) + (word in description) for word in words)

    return sorted(filter(score, skills), key=score, reverse=True)[:_SUGGESTED]
