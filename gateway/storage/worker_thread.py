"""One thread that makes blocking calls in order."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, TypeVar

_A = TypeVar("_A")
_T = TypeVar("_T")


class WorkerThread(threading.Thread):
    """It costs less for each call than an executor, whose futures take locks."""

    def __init__(self) -> None:
        super().__init__(name="sqlite", daemon=True)
        self._calls: SimpleQueue[tuple[Callable[[Any], Any], Any, asyncio.Future[Any]] | None]
        self._calls = SimpleQueue()
        self._sent = self._done = 0

    @property
    def is_idle(self) -> bool:
        """Whether every call has ended. A call goes on even if its caller is cancelled."""
        return self._sent == self._done

    def call(self, function: Callable[[_A], _T], argument: _A) -> asyncio.Future[_T]:
        """Queue a call."""
        future = asyncio.get_running_loop().create_future()
        self._sent += 1
        self._calls.put((function, argument, future))
        return future

    def finish(self) -> None:
        """End the thread after the calls that are queued."""
        self._calls.put(None)

    def run(self) -> None:
        """Make the calls, and settle each one's future on its event loop."""
        for function, argument, future in iter(self._calls.get, None):
            result = error = None
            try:
                result = function(argument)
            except Exception as raised:
                error = raised
            self._done += 1
            with contextlib.suppress(RuntimeError):  # the loop has closed
                future.get_loop().call_soon_threadsafe(_settle, future, result, error)


def _settle(future: asyncio.Future[Any], result: object, error: Exception | None) -> None:
    if future.cancelled():
        return
    if error:
        future.set_exception(error)
    else:
        future.set_result(result)
