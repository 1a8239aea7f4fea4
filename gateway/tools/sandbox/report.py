"""Describes the sandbox in sentences: to the model, and to the operator."""

from pathlib import Path
from typing import Literal

from gateway.tools.sandbox.sandbox import Sandbox
from gateway.tools.sandbox.selection import select_backend
from gateway.tools.sandbox.toolchains import USUAL_PROGRAMS, find_toolchains


def for_model(sandbox: Sandbox, root: Path, seconds: float, *, shared: bool) -> list[str]:
    """What a command finds and may do. Nothing in it changes while the gateway runs."""
    backend = sandbox.active_backend
    if not backend and sandbox.mode != "off":
        return ["No command can run here, because no sandbox works on this host."]
    facts = [
        f"Each command starts in a new shell in {root}, and gets {seconds:g} s and "
        f"{_gigabytes(sandbox)} of memory.",
        f"Installed: {', '.join(find_toolchains().programs) or 'only basic utilities'}.",
    ]
    if not backend:
        return [*facts, "Commands run unconfined, with the host's network."]
    facts += ["Commands are sandboxed: the system and .git are read-only.", _network(sandbox)]
    return facts + backend.facts(shared=shared)


def for_operator(sandbox: Sandbox) -> list[tuple[Literal["ok", "warning"], str]]:
    """What a command will and will not find, where a back end works. It blocks."""
    selection, toolchains = select_backend(sandbox.backend), find_toolchains()
    assert selection.backend
    found = toolchains.programs
    missing = [name for name in USUAL_PROGRAMS if name not in found]
    limits = f"{_gigabytes(sandbox)} of memory and {sandbox.processes:,} processes"
    lines: list[tuple[Literal["ok", "warning"], str]] = [
        ("ok", f"commands run in {selection.backend.name}, each with {limits}"),
        ("ok", f"commands will find {', '.join(found) or 'only basic utilities'}"),
        (
            "ok",
            f"commands will not find {', '.join([*missing, 'the credentials in your home folder'])}"
            "; to add a program, put its folder on the gateway's PATH",
        ),
    ]
    if toolchains.left_out:
        folders = ", ".join(toolchains.left_out)
        lines.append(("ok", f"commands do not get these folders of PATH: {folders}"))
    if not selection.backend.new_network and not sandbox.network:
        why = f", but {selection.explain()}" if selection.obstacles else " with user namespaces"
        text = f"commands reach no hosts and start no servers here: that needs bubblewrap{why}"
        lines.append(("warning", text))
    return lines


def _network(sandbox: Sandbox) -> str:
    if sandbox.network:
        return "execute_command has the host's network; try_command has none."
    if not sandbox.can_filter_hosts:
        return "Commands have no network, and `hosts` and `background` do not work here."
    reach = f"only {', '.join(sandbox.hosts)}" if sandbox.hosts else "no host"
    return (
        f"execute_command reaches {reach} unless `hosts` asks for more, by HTTP(S) only. "
        "Each has a localhost of its own."
    )


def _gigabytes(sandbox: Sandbox) -> str:
    return f"{sandbox.memory_limit / 10**9:.3g} GB"
