"""The program behind `grep`: reads a pattern and then files from stdin, prints matching lines.

It is a process of its own because nothing can interrupt a regex in a thread.
"""

import marshal
import re
import signal
import sys

MAX_MATCHES = 200
MAX_SIZE = 15_000  # characters; the match that passes it is the last
WIDTH = 300


def main() -> int:
    """The arguments are the seconds allowed, and the lines of context."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(int(sys.argv[1]))
    try:
        search = re.compile(marshal.load(sys.stdin.buffer)).search
    except (re.error, OverflowError, RecursionError) as error:
        show(f"The pattern is not a valid regex: {error}.")
        return 1
    around, matches, size = int(sys.argv[2]), 0, 0
    while True:
        try:
            name, text = marshal.load(sys.stdin.buffer)
        except EOFError:
            return 0
        lines, shown = text.removesuffix("\n").split("\n"), -1
        found = {
            index: match.start() for index, line in enumerate(lines) if (match := search(line))
        }
        for index in found:
            if matches == MAX_MATCHES or size > MAX_SIZE:
                show(f"[cut at {matches} matches: narrow the search]")
                return 0
            first, last = max(shown + 1, index - around), min(index + around, len(lines) - 1)
            if around and matches and (shown < 0 or first > shown + 1):
                show("--")
            for at in range(first, last + 1):
                sign = ":" if at in found else "-"
                size += show(f"{name}{sign}{at + 1}{sign}{clip(lines[at], found.get(at, 0))}")
            matches, shown = matches + 1, last


def clip(line: str, position: int) -> str:
    """The part of a long line around `position`."""
    start = max(0, min(position - WIDTH // 3, len(line) - WIDTH))
    return "…" * bool(start) + line[start : start + WIDTH] + "…" * (start + WIDTH < len(line))


def show(line: str) -> int:
    """Print a line at once, and return its length."""
    sys.stdout.buffer.write(f"{line}\n".encode(errors="replace"))
    sys.stdout.buffer.flush()
    return len(line)


if __name__ == "__main__":
    sys.exit(main())
