"""What "Always allow" gives, and how far it reaches for a command.

Only programs listed here get a pattern. Any other might delete things or run other programs,
so it is granted letter for letter.
"""

import re
import shlex
from dataclasses import dataclass
from typing import Literal

_GIT = "--output --ext-diff --textconv"
_GO = "-exec -toolexec -vettool -ldflags -gcflags -gccgoflags -compiler -overlay -o"
_CARGO = "--config --manifest-path --target-dir -Z"
_NPM = "--script-shell --node-options --prefix --userconfig --globalconfig -C"

# The start of a command -> its options that run other programs, or overwrite or delete files.
_PROGRAMS = {
    **dict.fromkeys(("basename", "cat", "cmp", "cut", "df", "diff", "dirname", "du", "echo"), ""),
    **dict.fromkeys(("grep", "head", "ls", "mkdir", "nl", "pwd", "realpath", "seq"), ""),
    **dict.fromkeys(("sha256sum", "sleep", "stat", "tail", "touch", "uname", "wc", "which"), ""),
    **{f"git {verb}": _GIT for verb in ("blame", "diff", "log", "ls-files", "show", "status")},
    **{f"go {verb}": _GO for verb in ("build", "test", "vet")},
    **{f"cargo {verb}": _CARGO for verb in ("build", "check", "clippy", "test")},
    **{f"{manager} test": _NPM for manager in ("npm", "pnpm", "yarn")},
    "mypy": "--python-executable --install-types --config-file --junit-xml",
    "pytest": "--basetemp --override-ini --config-file --pdbcls --tx --junitxml --junit-xml "
    "--log-file --debug -c -o -p",
    "rg": "--pre --hostname-bin --search-zip -z",
    "ruff check": "--output-file -o",
    "ruff format": "",
}

# Even between quotes: nothing that a shell could read as an operator, expansion or escape.
_PLAIN = re.compile(r"""[\w ./:=,+@%^*?\[\]'"-]+""")
# A wildcard could expand to a file that is named like an option; `@file` holds more options.
_UNFORESEEABLE = re.compile(r"[*?\[@]|-.*[*?\[]")


@dataclass(frozen=True, slots=True)
class Grant:
    """A standing approval, which lasts as long as its thread."""

    kind: Literal["tool", "category", "command", "pattern", "host"]
    value: str


def for_command(command: str, *, sandboxed: bool) -> tuple[Grant, ...]:
    """The grants that cover a command, the widest first."""
    exact, pattern = Grant("command", command), pattern_for(command, sandboxed=sandboxed)
    return (Grant("pattern", pattern), exact) if pattern else (exact,)


def pattern_for(command: str, *, sandboxed: bool) -> str | None:
    """The pattern to grant, such as `git status *`. None means letter for letter."""
    if not sandboxed or not _PLAIN.fullmatch(command):
        return None
    try:
        words = shlex.split(command)
    except ValueError:
        return None
    for size in (1, 2):
        start, arguments = " ".join(words[:size]), words[size:]
        if start in _PROGRAMS and start.split() == words[:size] == command.split()[:size]:
            risky = _PROGRAMS[start].split()
            if not any(_is_risky(argument, risky) for argument in arguments):
                return f"{start} *"
    return None


def _is_risky(argument: str, options: list[str]) -> bool:
    if _UNFORESEEABLE.match(argument):
        return True
    name = argument.partition("=")[0].lstrip("-")
    if not argument.startswith("-") or not name:
        return False
    is_long = argument.startswith("--")
    for option in options:
        if option.startswith("--"):
            found = is_long and option[2:].startswith(name)  # long options may be abbreviated
        else:
            is_letter = len(option) == 2 and not is_long  # letters may be run together
            found = option[1] in name if is_letter else option[1:] == name
        if found:
            return True
    return False
