"""Whether the gateways on one database see the same files: `doctor` leaves one and asks them."""

import asyncio
import contextlib
import json
import os
import secrets
import socket
from pathlib import Path

from gateway.app.config.settings import Settings
from gateway.chat.plugin import Finding
from gateway.storage import Storage, StorageError
from gateway.tasks import Tasks

_ASK, _ANSWER = "volume?", "volume!"
_TIMEOUT_SECONDS = 5
_RUNNING = "SELECT 1 FROM procrastinate_workers WHERE last_heartbeat > now() - interval '5 s'"


def answer_doctors(storage: Storage, tasks: Tasks, settings: Settings) -> None:
    """Tell each `gateway doctor` that asks which of its marks this process can see."""
    cluster = storage.cluster

    async def answer(mark: str) -> None:
        seen = {
            setting: str(folder)
            for setting, folder in _folders(settings).items()
            if await asyncio.to_thread(_is_in, folder, mark)
        }
        with contextlib.suppress(StorageError):
            async with storage.database.transaction() as tx:
                cluster.signal(tx, _ANSWER, json.dumps([mark, socket.gethostname(), seen]))

    cluster.on_signal(_ASK, lambda mark: mark and tasks.spawn(answer(mark)))


async def check_volume(storage: Storage, settings: Settings) -> list[Finding]:
    """Ask the gateways whether they see these folders, at the paths that approvals name."""
    folders = _folders(settings)
    if not (running := len(await storage.database.fetch(_RUNNING))):
        text = "must be on a volume that all gateways share; start them and run doctor again"
        return [Finding("warning", setting, text) for setting in folders]
    mark = f".doctor-{secrets.token_hex(8)}"
    with contextlib.ExitStack() as stack:
        for folder in folders.values():
            if folder.is_dir():
                (folder / mark).touch()
                stack.callback((folder / mark).unlink, missing_ok=True)
        answers = await _ask(storage, mark, running)
    findings = []
    for setting, folder in folders.items():
        if blind := {host for host, seen in answers if seen.get(setting) != str(folder)}:
            text = f"{folder} is not shared with the gateway on {', '.join(sorted(blind))}"
            remedy = "mount one volume at the same path for all of them"
            findings.append(Finding("failure", setting, f"{text}; {remedy}"))
        else:
            text = f"{len(answers)} of {running} running gateways confirm that they share {folder}"
            findings.append(Finding("warning" if len(answers) < running else "ok", setting, text))
    return findings


async def _ask(storage: Storage, mark: str, running: int) -> list[tuple[str, dict[str, str]]]:
    heard: asyncio.Queue[str | None] = asyncio.Queue()
    storage.cluster.on_signal(_ANSWER, heard.put_nowait)
    async with storage.database.transaction() as tx:
        storage.cluster.signal(tx, _ASK, mark)
    answers: list[tuple[str, dict[str, str]]] = []
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            while len(answers) < running:
                if answer := await heard.get():
                    about, host, seen = json.loads(answer)
                    answers += [(host, seen)] if about == mark else []
    return answers


def _folders(settings: Settings) -> dict[str, Path]:
    folders = {"GATEWAY_DATA_DIR": settings.data_dir, "GATEWAY_WORKSPACE": settings.workspace}
    return {setting: folder.resolve() for setting, folder in folders.items() if folder}


def _is_in(folder: Path, name: str) -> bool:
    try:
        return name in os.listdir(folder)
    except OSError:
        return False
