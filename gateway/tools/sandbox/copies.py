"""Chooses what a trial copies and what it hides, where no overlay can be had."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

_BUDGET = 64 * 2**20  # bytes
_COST_OF_AN_ENTRY = 16 * 2**10  # making a file takes about as long as copying this much
_MOST_SEARCHED = 500_000  # entries


@dataclass
class CopyPlan:
    """What becomes of a folder's entries."""

    copied: list[Path] = field(default_factory=list)
    too_costly: list[Path] = field(default_factory=list)  # to be shown read-only instead
    pipes: list[Path] = field(default_factory=list)  # at any depth; these must not be shown


def plan_copy(folder: Path, hidden: Sequence[Path]) -> CopyPlan:
    """Copy the cheapest entries while the budget lasts, and none that holds something hidden."""
    plan, costs = CopyPlan(), {}
    for top in list(os.scandir(folder)):
        cost, path = 0, Path(top.path)
        for entry in _walk([top]):
            if entry.is_file(follow_symlinks=False):
                if cost <= _BUDGET:  # over the budget, only pipes are still looked for
                    with suppress(OSError):
                        cost += entry.stat().st_size
            elif _is_pipe(entry):
                plan.pipes.append(Path(entry.path))
            cost += _COST_OF_AN_ENTRY
        if path not in (*hidden, *plan.pipes):
            costs[path] = 0 if top.is_symlink() else cost
    left, holders = _BUDGET, {parent for path in (*hidden, *plan.pipes) for parent in path.parents}
    for path in sorted(costs, key=costs.__getitem__):
        if costs[path] <= left and path not in holders:
            left -= costs[path]
            plan.copied.append(path)
        else:
            plan.too_costly.append(path)
    return plan


def find_pipes(folder: Path) -> list[Path] | None:
    """The sockets and named pipes in a folder. None if it is too large to search."""
    entries = _walk(list(os.scandir(folder)))
    pipes = [Path(entry.path) for entry in islice(entries, _MOST_SEARCHED) if _is_pipe(entry)]
    return None if next(entries, None) else pipes


def _is_pipe(entry: os.DirEntry[str]) -> bool:
    return not (entry.is_symlink() or entry.is_file() or entry.is_dir())


def _walk(waiting: list[os.DirEntry[str]]) -> Iterator[os.DirEntry[str]]:
    while waiting:
        yield (entry := waiting.pop())
        if entry.is_dir(follow_symlinks=False):
            with suppress(OSError):
                waiting += os.scandir(entry.path)
