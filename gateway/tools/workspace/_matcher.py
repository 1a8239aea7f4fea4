"""The program behind `grep`: reads a pattern and then files from stdin, prints matching lines.

It is a process of its own because nothing can interrupt a regex in a thread.
"""

import marshal
import re
import signal
import sys

MOST_MATCHES = 200
WIDTH = 300


def main() -> int:
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(int(sys.argv[1]))
    try:
        search = re.compile(marshal.load(sys.stdin.buffer)).search
    except (re.error, OverflowError, RecursionError) as error:
        show(f"The pattern is not a valid regex: {error}.")
        return 1
    matches = 0
    while True:
        try:
            name, text = marshal.load(sys.stdin.buffer)
        except EOFError:
            return 0
        for number, line in enumerate(text.removesuffix("\n").split("\n"), 1):
            if not (match := search(line)):
                continue
            if (matches := matches + 1) > MOST_MATCHES:
                show(f"[cut at {MOST_MATCHES} matches: narrow the search]")
                return 0
            start = max(0, min(match.start() - WIDTH // 3, len(line) - WIDTH))
            more = "…" * (start + WIDTH < len(line))
            show(f"{name}:{number}:{'…' * bool(start)}{line[start : start + WIDTH]}{more}")


def show(line: str) -> None:
    sys.stdout.buffer.write(f"{line}\n".encode(errors="replace"))
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    sys.exit(main())
