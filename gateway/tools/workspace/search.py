"""The tools that list and search files. Their docstrings are sent with every request."""

import marshal
import subprocess
import sys
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile

from gateway.tools.tool import ToolError
from gateway.tools.workspace import git_grep
from gateway.tools.workspace.files import MAX_FILE, masked_text
from gateway.tools.workspace.noise import Noise
from gateway.tools.workspace.path_guard import PathGuard
from gateway.tools.workspace.protection import spellings
from gateway.tools.workspace.uploads import UPLOADS

MAX_LISTED = 500
MAX_CONTEXT = 20  # lines
GREP_SECONDS = 10

_MATCHER = Path(__file__).with_name("_matcher.py")


class SearchTools:
    """Each method blocks. `hidden` names and what git ignores are left out, unless asked for."""

    def __init__(self, guard: Callable[[], PathGuard], hidden: Collection[str]) -> None:
        self._guard, self._hidden = guard, hidden

    def list_files(self, path: str = ".", glob: str = "*", depth: int | None = None) -> str:
        """List files, `depth` folders deep or all the way, without what git ignores."""
        guard, matches = self._guard(), _glob_test(glob)
        noise = Noise(guard, path, self._hidden)

        def skip(name: str) -> bool:  # the glob comes first, being much quicker than .gitignore
            return not (name.endswith("/") or matches(name)) or noise.covers(name)

        found = list(islice(filter(matches, guard.walk(path, skip, depth)), MAX_LISTED + 1))
        listing = "\n".join(sorted(found[:MAX_LISTED])) or "(no files)"
        if len(found) > MAX_LISTED:
            return f"{listing}\n[cut at {MAX_LISTED} entries: narrow the path, glob or depth]"
        return listing

    def grep(
        self,
        pattern: str,
        path: str = ".",
        glob: str = "*",
        context: int = 0,
        ignore_case: bool = False,
    ) -> str:
        """Find lines that match a Python regex, with `context` lines around each."""
        guard, skipped = self._guard(), 0
        pattern = f"(?i){pattern}" if ignore_case else pattern
        names = filter(_glob_test(glob), self._candidates(guard, path, pattern))
        around = max(0, min(context, MAX_CONTEXT))
        command = [sys.executable, "-I", "-S", str(_MATCHER), str(GREP_SECONDS), str(around)]
        with TemporaryFile() as output:
            with (
                suppress(BrokenPipeError),  # it has found enough, or its time is up
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, env={}) as matcher,
            ):
                assert matcher.stdin
                matcher.stdin.write(marshal.dumps(pattern))
                for name in names:
                    try:
                        text = masked_text(guard.read(name, MAX_FILE), name)
                        matcher.stdin.write(marshal.dumps((name, text)))
                    except ToolError:
                        skipped += not (name.endswith("/") or (guard.root / name).is_symlink())
            output.seek(0)
            found = output.read().decode(errors="replace")
        if matcher.wait() < 0:
            found += f"Stopped after {GREP_SECONDS} s: use a simpler pattern or a narrower path."
        if matcher.returncode:
            raise ToolError(found)
        found = found or "(no matches)"
        if skipped:
            return f"{found.rstrip()}\n[{skipped} not searched: too big, or not text files]"
        return found

    def _candidates(self, guard: PathGuard, path: str, pattern: str) -> Iterable[str]:
        """The files that may match. Only the matcher, which sees them masked, says what does."""
        noise, start = Noise(guard, path, self._hidden), guard.relative(path)
        found = None
        if not noise.was_asked_for:
            found = git_grep.candidates(guard.root / start, pattern, self._hidden, GREP_SECONDS)
        if found is None:
            return guard.walk(path, noise.covers)
        names = [f"{start}/{name}" for name in found] if start.parts else found
        if not start.parts:  # git ignores the uploads
            with suppress(ToolError):
                names += guard.walk(UPLOADS, noise.covers)
        ordered = sorted(set(names), key=lambda name: (name.count("/"), name))
        return (
            n for n in ordered if not guard.protection.covers(guard.root / n) and not noise.holds(n)
        )


def _glob_test(glob: str) -> Callable[[str], bool]:
    # `*` crosses folders here, and a glob may match from any folder down.
    globs = list(islice(spellings("*/" + glob.removeprefix("./")), 64))
    return lambda name: any(fnmatchcase("/" + name.rstrip("/"), one) for one in globs)
