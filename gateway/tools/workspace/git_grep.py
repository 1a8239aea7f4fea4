"""Has git narrow a search down to the files that may match. It may name too many, never too few.

Git compares bytes with PCRE, while the `grep` tool compares decoded text with Python's `re`.
"""

import os
import re
import subprocess
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from gateway.tools.workspace.files import MAX_FILE

# Git reads no repository and no settings, and gives up on a file that would fill the memory.
_PLAIN_GIT = {
    "GIT_DIR": os.devnull,
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ALLOC_LIMIT": str(2 * MAX_FILE),
}
_HIGH = r"\x80-\xff"  # the bytes of characters beyond ASCII
_TOKEN = re.compile(r"(\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\.|\{,(?=\d))([*+]?)")
_SPELLINGS = {
    r"\A": "^",
    r"\Z": "$",
    "{,": "{0,",
    r"\b": rf"(?:\b|(?<=[{_HIGH}])|(?=[{_HIGH}]))",
}
# With any of these, no pattern for bytes can tell whether a file beyond ASCII matches.
_NEEDS_DECODING = re.compile(r"[^\0-\x7f]|\\[BNuUx0-3]|\(\?[!<]")


def candidates(
    folder: Path, pattern: str, hidden: Collection[str], seconds: float
) -> list[str] | None:
    """The files in `folder` that `pattern` may match. None if git cannot tell. It blocks."""
    # Only a decoder can judge a file in UTF-16, or one whose mark hides the start of a line.
    marks = r"^\xff\xfe|^\xfe\xff" + r"|^\xef\xbb\xbf" * ("^" in pattern or r"\A" in pattern)
    undecided = f"[{_HIGH}]" if _NEEDS_DECODING.search(pattern) else marks
    patterns = ("-e", f"(*ANYCRLF){_TOKEN.sub(_for_bytes, pattern)}", "-e", undecided)
    skipped = (f":(exclude,glob)**/{name}/**" for name in hidden)
    with suppress(OSError, ValueError, subprocess.TimeoutExpired):
        git = subprocess.run(
            ["git", "grep", "--no-index", "--exclude-standard", "-lzP", *patterns, "--", *skipped],
            cwd=folder,
            env={**_PLAIN_GIT, "PATH": os.environ.get("PATH", os.defpath)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=seconds,
        )
        if git.returncode in (0, 1):
            return os.fsdecode(git.stdout).split("\0")[:-1]
    return None


def _for_bytes(match: re.Match[str]) -> str:
    """One token in PCRE's spelling. A wildcard is widened to take all the bytes of a character."""
    token, repeat = match.groups()
    if re.fullmatch(r"\\[wds]", token):
        token = f"[{_HIGH}{token}]"
    elif re.match(r"\[(?!\^).*\\[wdsWDS]", token):
        token = f"[{_HIGH}{token[1:]}"
    elif not re.match(r"\.|\\[WDS]|\[\^", token):
        return _SPELLINGS.get(token, token) + repeat
    return token + repeat if repeat else rf"(?:{token}[\x80-\xbf]*+)"
