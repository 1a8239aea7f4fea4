"""What each place spends in a day: counted with every reply, and checked before every call."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from gateway.chat import address
from gateway.chat.conversations.origin import origin_of
from gateway.chat.conversations.places import Places
from gateway.chat.outbox.store import Outbox
from gateway.chat.port import Click, Conversation
from gateway.chat.request import Handler, Refused, Request
from gateway.controller.core.extension import Extension, Halt
from gateway.controller.core.lease import RunLease
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.models.cost import has_price
from gateway.models.messages import Usage
from gateway.storage import Storage, StorageError
from gateway.tasks import Tasks
from gateway.team.settings import Budget

_WARN_AT = 0.8
_SPEND = """
    INSERT INTO spending (place, day, tokens, usd) VALUES (?, ?, ?, ?) ON CONFLICT (place, day)
    DO UPDATE SET tokens = spending.tokens + excluded.tokens, usd = spending.usd + excluded.usd"""
_UNPRICED = "This place has a budget in dollars, and {} has no known price."


@dataclass(frozen=True)
class Spent:
    """What a place has used today."""

    budget: Budget
    now: datetime  # in the budget's time zone
    tokens: int = 0
    usd: float = 0
    warned: bool = False

    @property
    def share(self) -> float:
        """The part that is used of whichever cap is nearer."""
        pairs = ((self.tokens, self.budget.tokens_per_day), (self.usd, self.budget.usd_per_day))
        return max((used / cap for used, cap in pairs if cap), default=0)

    @property
    def amounts(self) -> str:
        """The use and the caps, in words."""
        tokens, usd = self.budget.tokens_per_day, self.budget.usd_per_day
        counted = f"{self.tokens:,}{f' of {tokens:,}' if tokens else ''} tokens"
        if usd:
            return f"{counted} and {_dollars(self.usd)} of {_dollars(usd)}"
        return f"{counted} and {_dollars(self.usd)}" if self.usd else counted

    @property
    def renewal(self) -> str:
        """When the count starts again, in words."""
        return f"00:00 on {self.now.date() + timedelta(days=1)} ({self.budget.timezone})"


class Budgets(Extension):
    """Owns the table `spending`. It adds `/usage`, and a check in front of `/model`."""

    def __init__(
        self,
        storage: Storage,
        places: Places,
        outbox: Outbox,
        tasks: Tasks,
        budget_for: Callable[[str], Budget],
        switch_model: Handler,
    ) -> None:
        self._storage, self._places, self._outbox, self._tasks = storage, places, outbox, tasks
        self._budget_for, self._switch_model = budget_for, switch_model
        self.commands: dict[str, Handler] = {"usage": self._usage, "model": self._model}

    async def begin(self, lease: RunLease) -> None:
        """Completing an input may mean transcribing it, which is a model call too."""
        if not (lease.run.told or lease.run.input.call):
            await self._stop_at_the_cap(self._place(lease.core.scope))

    async def before_model(self, lease: RunLease, model_id: str) -> None:
        """End the run if the place has reached its cap, or the model's cost is unknown."""
        place = self._place(lease.core.scope)
        if self._budget_for(place).usd_per_day and not has_price(model_id):
            raise Halt(f"{_UNPRICED.format(model_id)} Choose another model.")
        await self._stop_at_the_cap(place)

    def on_usage(self, change: UnitOfWork, model_id: str, usage: Usage) -> None:
        """Add a model call to the place's day."""
        place = self._place(change.core.scope)
        budget = self._budget_for(place)
        day = _now(budget).date().isoformat()
        change.tx.execute(_SPEND, place, day, usage.total_tokens, float(usage.cost_usd))
        if budget.is_capped and (origin := origin_of(change.bound)):
            to = self._places.current(origin.conversation)
            change.tx.after_commit(lambda: self._tasks.spawn(self._warn(place, to)))

    async def _stop_at_the_cap(self, place: str) -> None:
        if self._budget_for(place).is_capped and (spent := await self._spent(place)).share >= 1:
            raise Halt(
                f"Today's budget here is used up: {spent.amounts}. "
                f"I cannot ask the model again until {spent.renewal}."
            )

    async def _warn(self, place: str, to: Conversation) -> None:
        """Warn once a day. If that is lost to a crash, the place's next reply tries again."""
        with contextlib.suppress(StorageError):
            spent = await self._spent(place)
            if spent.warned or spent.share < _WARN_AT:
                return
            sql = "UPDATE spending SET warned = 1 WHERE place = ? AND day = ? AND warned = 0"
            async with self._storage.database.transaction() as tx:
                if await tx.fetch(f"{sql} RETURNING 1", place, spent.now.date().isoformat()):
                    text = f"⚠️ Over 80% of today's budget here is used: {spent.amounts}."
                    self._outbox.say(tx, to, f"{text} It renews at {spent.renewal}.")

    async def _usage(self, request: Request) -> None:
        spent = await self._spent(self._place(request.core.scope))
        text = f"Used here today: {spent.amounts}."
        if spent.budget.is_capped:
            text += f" That is {int(100 * spent.share)}% of the budget, which renews at"
        else:
            text += " There is no cap. The count starts again at"
        async with request.change() as change:
            request.say(change, f"{text} {spent.renewal}.")

    async def _model(self, request: Request) -> None:
        """Refuse a model with no known price now, rather than at the next message."""
        typed = "" if isinstance(request.incoming, Click) else request.text.strip("`")
        capped = self._budget_for(self._place(request.core.scope)).usd_per_day
        if typed and capped and not has_price(typed):
            raise Refused(_UNPRICED.format("that model"))
        await self._switch_model(request)

    async def _spent(self, place: str) -> Spent:
        budget = self._budget_for(place)
        now = _now(budget)
        sql = "SELECT tokens, usd, warned FROM spending WHERE place = ? AND day = ?"
        row = await self._storage.database.fetch_one(sql, place, now.date().isoformat())
        return Spent(budget, now, **(row or {}))

    def _place(self, scope: str | None) -> str:
        return self._places.current(Conversation(*address.split(scope))).place if scope else ""


def _now(budget: Budget) -> datetime:
    return datetime.now(ZoneInfo(budget.timezone))


def _dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.1 else f"${amount:.4f}"
