"""The job "advance this thread": claim its run, drive it, and go on until nothing is left to do."""

import asyncio
import contextlib
import logging
import time

from gateway.controller import inputs, loop, runs, threads
from gateway.controller.extension import Halt
from gateway.controller.live import Live
from gateway.controller.runtime import span
from gateway.controller.turn import Superseded, Turn
from gateway.models.errors import ModelError
from gateway.storage import StorageError

_AT_ONCE_SECONDS = 0.25  # a turn that is over sooner needs no sign of life
_GRACE_SECONDS = 4  # for a running tool to finish when the controller closes

log = logging.getLogger(__name__)


async def advance(live: Live, thread_id: str) -> None:
    engine = live.engine
    while not engine.closing:
        # A crash counts against every run that was going. Those that meet a second one resume one
        # at a time, so that only the run that causes them is given up.
        run = live.thread.run if live.thread else None
        is_suspect = run and run.status == "running" and run.crashes
        async with engine.quarantine if is_suspect else contextlib.nullcontext(), engine.slots:
            if (wait := await _take_turn(live, thread_id)) is None:
                return
        await asyncio.sleep(wait)
        if not (live.thread and live.thread.id == thread_id and live.thread.has_work):
            return


async def halt(turns: list[Turn]) -> None:
    """Stop the turns so that their runs can be resumed, here or in another process."""
    tasks = [turn.task for turn in turns if turn.task]
    for turn in turns:
        if not turn.tools_running:
            turn.cancel()
    if tasks:
        await asyncio.wait(tasks, timeout=_GRACE_SECONDS)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=1)
    for turn in turns:
        with contextlib.suppress(Superseded, StorageError):
            async with turn.change() as change:
                runs.pause(change)
                if change.thread.has_work:
                    change.wake()


async def _take_turn(live: Live, thread_id: str) -> float | None:
    """Returns how long to wait before the next, or None if this session has no more to take."""
    engine, turn = live.engine, None
    try:
        async with live.change() as change:
            if change.thread_id != thread_id or not change.thread.has_work:
                return None
            change.woke = True
            if not change.thread.run:
                await inputs.start_next(change)
            # Sessions may share a thread, and a message runs under the rules of its own.
            sender = change.run.input.session
            if sender and sender != live.key and await threads.binds(change.tx, sender, thread_id):
                change.wake(sender)
                return None
            if (wait := change.run.input.not_before - time.time()) > 0:
                return wait
            if not engine.closing and (claim := runs.claim(change)):
                # Known before the commit, so that a `halt` that comes meanwhile gives it up.
                engine.turns.add(turn := Turn(live, engine.view_of(thread_id), claim))
        if turn and not engine.closing:
            await _take(turn)
        return 0
    finally:
        if turn:
            engine.turns.discard(turn)


async def _take(turn: Turn) -> None:
    """The turn is a task of its own, so that stopping it does not stop the job."""
    engine, view = turn.engine, turn.view
    companions: list[asyncio.Task[None]] = []

    def accompany() -> None:
        companions.extend(asyncio.create_task(one.accompany(turn)) for one in engine.extensions)

    timer = asyncio.get_running_loop().call_later(_AT_ONCE_SECONDS, accompany)
    view.turn, turn.task = turn, asyncio.create_task(_drive(turn))
    try:
        await asyncio.wait([turn.task])
    finally:
        timer.cancel()
        for task in (turn.task, *companions):
            task.cancel()
        view.turn = None
        await asyncio.gather(*companions, return_exceptions=True)
    if not turn.task.cancelled():
        turn.task.result()


async def _drive(turn: Turn) -> None:
    """Whatever goes wrong ends the run visibly. Only a storage failure is left to a retry."""
    with contextlib.suppress(Superseded):
        run_id, live = turn.run.id, turn.live
        attributes = {"threadgate.run.id": run_id, "gen_ai.conversation.id": turn.thread.id}
        try:
            with span(turn.engine.runtime, "run", attributes):
                await live.follow_browser()
                for extension in turn.engine.extensions:
                    await extension.begin(turn)
                await loop.drive(turn)
        except StorageError:
            raise
        except Exception as error:
            if not (expected := isinstance(error, Halt | ModelError)):
                log.exception("run %s failed", run_id)
            why = str(error) if expected else f"The run failed: {type(error).__name__}: {error}"
            async with turn.change() as change:
                runs.fail(change, why, retryable=isinstance(error, ModelError) and error.retryable)
