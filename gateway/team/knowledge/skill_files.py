"""Finds skills on disk and reads their headers, as people really write them. It all blocks."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import PurePosixPath

from gateway.masking import storable
from gateway.tools.tool import ToolError
from gateway.tools.workspace.files import masked_text
from gateway.tools.workspace.path_guard import PathGuard

_MAX_BYTES = 2_000_000  # of a SKILL.md
_MAX_FOLDERS = 2000  # that one search enters
_MAX_DEPTH = 3  # a collection may sort its skills into folders
_MAX_FILES = 100  # that are named with a skill
_MAX_DESCRIPTION = 2000  # characters; the format allows 1,024, but published skills have more
_HEAD = 8000  # characters, in which the header must lie
_FRONT_MATTER = re.compile(r"\s*---+[ \t]*\n(.*?)^(?:---+|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)
_FIELD = re.compile(r"^(name|description)[ \t]*:(.*(?:\n[ \t].*)*)", re.IGNORECASE | re.MULTILINE)


@dataclass(frozen=True)
class Skill:
    """A folder with a SKILL.md. Nothing else in its header counts, `allowed-tools` included."""

    name: str
    description: str
    file: PurePosixPath  # its SKILL.md, from the guard's root


def find_skills(guard: PathGuard, *folders: str) -> Iterator[Skill]:
    """The skills under `folders`. One that is blank or cannot be read is passed over."""
    waiting = [(PurePosixPath(folder), 0) for folder in folders]
    entered: set[PurePosixPath] = set()
    for folder, depth in waiting:  # the loop appends to this list
        with suppress(ToolError, OSError):
            real = guard.relative(str(folder))
            if real in entered or len(entered) >= _MAX_FOLDERS:
                continue
            entered.add(real)
            entries = sorted(os.scandir(guard.root / real), key=lambda entry: entry.name)
            if file := next((one.name for one in entries if one.name.lower() == "skill.md"), None):
                text = masked_text(guard.read(str(real / file), _MAX_BYTES), file)
                if not text.strip():
                    continue
                name, description = _header(text[:_HEAD].replace("\r", "\n"))
                yield Skill(_line(name or folder.name or "skill", 100), description, real / file)
            elif depth < _MAX_DEPTH:
                inner = (one.name for one in entries if one.is_dir() and one.name != ".git")
                waiting += ((real / name, depth + 1) for name in inner)


def file_of(guard: PathGuard, skill: Skill, file: str) -> str:
    """The path of one of the skill's files, from the guard's root. By default, its SKILL.md."""
    folder = skill.file.parent
    if file.lower() in ("", "skill.md"):
        return str(skill.file)
    if not (path := guard.relative(str(folder / file))).is_relative_to(folder):
        raise ToolError(f"{file} is outside the skill's folder.")
    return str(path)


def other_files(guard: PathGuard, skill: Skill) -> list[str]:
    """The first files beside its SKILL.md, the shallowest first, by their paths from there."""
    found = guard.walk(str(skill.file.parent), lambda path: PurePosixPath(path).name[0] == ".")
    files = (path for path in found if not path.endswith("/") and path != str(skill.file))
    return [os.path.relpath(path, skill.file.parent) for path in islice(files, _MAX_FILES)]


@lru_cache(maxsize=1024)
def _header(head: str) -> tuple[str, str]:
    """The name and description. With no description, the first line of prose stands in."""
    front = _FRONT_MATTER.match(head)
    fields = _fields(front[1]) if front else {}
    lines = head[front.end() if front else 0 :].splitlines()
    prose = next((line for line in lines if line.strip(" \t-") and line[0] != "#"), "")
    return fields.get("name", "").strip(), _line(
        fields.get("description") or prose, _MAX_DESCRIPTION
    )


def _fields(front: str) -> dict[str, str]:
    """Many headers are not YAML, most often for a colon in the description."""
    import yaml

    found = {key.lower(): value.strip(" \t\"'>|-") for key, value in _FIELD.findall(front)}
    with suppress(yaml.YAMLError, RecursionError):
        if isinstance(parsed := yaml.load(front, yaml.BaseLoader), dict):  # strings, no objects
            found |= {key.lower(): value for key, value in parsed.items() if isinstance(value, str)}
    return found


def _line(text: str, limit: int) -> str:
    return storable(" ".join(text.split())[:limit])
