"""The few files that are read before the model's first step, when there is no checkout yet."""

import posixpath
import re

from gateway.team.repository.git import Entry, Git
from gateway.tools.workspace.instructions import IMPORT, NAMES, imported_path

_SKILLS = (".agents", ".claude", ".github/skills")
_MOST_HOPS, _MOST_PATHS = 8, 300


async def find(git: Git) -> dict[str, Entry] | None:
    """HEAD's instructions and skills, with what they link to or import.

    None if any of that lies in a submodule, which only a whole checkout brings.
    """
    found: dict[str, Entry] = {}
    texts, wanted = set(NAMES), {*NAMES, *_SKILLS}
    for _ in range(_MOST_HOPS):
        inside = [path for path in sorted(wanted) if not re.match(r"/|\.\.?(/|$)|.*\0", path)]
        listed = await git.entries("HEAD", paths=inside[:_MOST_PATHS]) if inside else {}
        new, wanted = {path: entry for path, entry in listed.items() if path not in found}, set()
        found |= new
        for path, entry in new.items():
            if entry.is_submodule:
                return None
            if entry.is_link or path in texts:
                content = await git("cat-file", "blob", entry.id)
                names = [content] if entry.is_link else map(imported_path, IMPORT.findall(content))
                targets = {posixpath.normpath(posixpath.join(path, "..", name)) for name in names}
                wanted |= targets
                texts |= targets if path in texts else set()
    return found
