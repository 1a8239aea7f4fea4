"""The job "advance this thread": claim its run, drive it, and go on until nothing is left to do."""

import asyncio
import contextlib
import logging
import time

from gateway.controller import inputs, loop, runs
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
        async with engine.slots:
            turn, wait = await _claim(live, thread_id)
            if turn:
                await _take(turn)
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


async def _claim(live: Live, thread_id: str) -> tuple[Turn | None, float]:
    """A turn, if there is one to take now; else how long to wait before looking again."""
    async with live.change() as change:
        if change.thread_id != thread_id or not change.thread.has_work or live.engine.closing:
            return None, 0
        change.woke = True
        if not change.thread.run:
            await inputs.start_next(change)
        if (wait := change.run.input.not_before - time.time()) > 0:
            return None, wait
        claim = runs.claim(change)
    return (Turn(live, live.view, claim) if claim else None), 0


async def _take(turn: Turn) -> None:
    """The turn is a task of its own, so that stopping it does not stop the job."""
    engine, view = turn.engine, turn.view
    companions: list[asyncio.Task[None]] = []

    def accompany() -> None:
        companions.extend(asyncio.create_task(one.accompany(turn)) for one in engine.extensions)

    timer = asyncio.get_running_loop().call_later(_AT_ONCE_SECONDS, accompany)
    view.turn, turn.task = turn, asyncio.create_task(_drive(turn))
    engine.turns.add(turn)
    try:
        await asyncio.wait([turn.task])
    finally:
        timer.cancel()
        for task in (turn.task, *companions):
            task.cancel()
        engine.turns.discard(turn)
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
        if not (live.thread and live.thread.run):
            live.contexts.pop(run_id, None)
