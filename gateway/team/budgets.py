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
from gateway.storage import Database, Row, Storage, StorageError
from gateway.tasks import Tasks
from gateway.team.settings import Budget

_WARN_AT = 0.8
_SPEND = """
    INSERT INTO spending (place, day, tokens, usd) VALUES (?, ?, ?, ?) ON CONFLICT (place, day)
    DO UPDATE SET tokens = spending.tokens + excluded.tokens, usd = spending.usd + excluded.usd"""
# The row of all places together is kept only under a cap, since every process must queue for it.
# It starts from what the places have spent, so a cap that is set at noon counts the morning.
_ALL = "*"
_SPEND_IN_ALL = """
    INSERT INTO spending (place, day, tokens, usd)
    SELECT ?, ?, coalesce(sum(tokens), 0), coalesce(sum(usd), 0) FROM spending
    WHERE day = ? AND place <> ? ON CONFLICT (place, day)
    DO UPDATE SET tokens = spending.tokens + ?, usd = spending.usd + ?"""
_UNPRICED = "This place has a budget in dollars, and {} has no known price."


@dataclass(frozen=True)
class Spent:
    """What a place, or all places together, have used today."""

    where: str  # "here" or "in all places"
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
            return f"{counted} and {dollars(self.usd)} of {dollars(usd)}"
        return f"{counted} and {dollars(self.usd)}" if self.usd else counted

    @property
    def renewal(self) -> str:
        """When the count starts again, in words."""
        return f"00:00 on {self.now.date() + timedelta(days=1)} ({self.budget.timezone})"

    @property
    def sentences(self) -> str:
        """What `/usage` says."""
        text = f"Used {self.where} today: {self.amounts}."
        if not self.budget.is_capped:
            return f"{text} There is no cap. The count starts again at {self.renewal}."
        percent = int(100 * self.share)
        return f"{text} That is {percent}% of the budget, which renews at {self.renewal}."


class Budgets(Extension):
    """Owns the table `spending`. It adds `/usage`, and a check in front of `/model`."""

    def __init__(
        self,
        storage: Storage,
        places: Places,
        outbox: Outbox,
        tasks: Tasks,
        budget_for: Callable[[str], Budget],
        total: Budget,
        switch_model: Handler,
    ) -> None:
        self._storage, self._places, self._outbox, self._tasks = storage, places, outbox, tasks
        self._budget_for, self._total, self._switch_model = budget_for, total, switch_model
        self.commands: dict[str, Handler] = {"usage": self._usage, "model": self._model}

    def account_of(self, scope: str | None) -> tuple[str, str]:
        """The place that a conversation's use is counted under, and that place's date."""
        place = self._place(scope)
        return place, _today(self._budget_for(place))

    async def begin(self, lease: RunLease) -> None:
        """Completing an input may mean transcribing it, which is a model call too."""
        if not (lease.run.told or lease.run.input.call):
            await self._stop_at_a_cap(self._place(lease.core.scope))

    async def before_model(self, lease: RunLease, model_id: str) -> None:
        """End the run if a cap has been reached, or the model's cost could not be counted."""
        place = self._place(lease.core.scope)
        if self._counts_dollars(place) and not has_price(model_id):
            raise Halt(f"{_UNPRICED.format(model_id)} Choose another model.")
        await self._stop_at_a_cap(place)

    def on_usage(self, change: UnitOfWork, model_id: str, usage: Usage) -> None:
        """Add a model call to the place's day, and to the sum."""
        place, day = self.account_of(change.core.scope)
        used = (usage.total_tokens, float(usage.cost_usd))
        change.tx.execute(_SPEND, place, day, *used)
        if self._total.is_capped:
            day = _today(self._total)
            change.tx.execute(_SPEND_IN_ALL, _ALL, day, day, _ALL, *used)
        if self._capped(place) and (origin := origin_of(change.bound)):
            change.tx.after_commit(
                lambda: self._tasks.spawn(self._warn(place, origin.conversation))
            )

    async def _stop_at_a_cap(self, place: str) -> None:
        for account in self._capped(place):
            if (spent := await self._spent(account)).share >= 1:
                raise Halt(
                    f"Today's budget {spent.where} is used up: {spent.amounts}. "
                    f"I cannot ask the model again until {spent.renewal}."
                )

    async def _warn(self, place: str, to: Conversation) -> None:
        """Warn once a day of each cap. If that is lost to a crash, the next reply tries again."""
        sql = "UPDATE spending SET warned = 1 WHERE place = ? AND day = ? AND warned = 0"
        with contextlib.suppress(StorageError):
            for account in self._capped(place):
                spent = await self._spent(account)
                if spent.warned or spent.share < _WARN_AT:
                    continue
                async with self._storage.database.transaction() as tx:
                    if await tx.fetch(f"{sql} RETURNING 1", account, spent.now.date().isoformat()):
                        text = (
                            f"⚠️ Over 80% of today's budget {spent.where} is used: {spent.amounts}."
                        )
                        self._outbox.say(tx, to, f"{text} It renews at {spent.renewal}.")

    async def _usage(self, request: Request) -> None:
        accounts = [self._place(request.core.scope), *([_ALL] if self._total.is_capped else [])]
        text = "\n\n".join([(await self._spent(account)).sentences for account in accounts])
        async with request.change() as change:
            request.say(change, text)

    async def _model(self, request: Request) -> None:
        """Refuse a model with no known price now, rather than at the next message."""
        typed = "" if isinstance(request.incoming, Click) else request.text.strip("`")
        capped = self._counts_dollars(self._place(request.core.scope))
        if typed and capped and not has_price(typed):
            raise Refused(_UNPRICED.format("that model"))
        await self._switch_model(request)

    async def _spent(self, account: str) -> Spent:
        is_sum = account == _ALL
        budget = self._total if is_sum else self._budget_for(account)
        now, database = _now(budget), self._storage.database
        day, where = now.date().isoformat(), "in all places" if is_sum else "here"
        sql = "SELECT tokens, usd, warned FROM spending WHERE place = ? AND day = ?"
        if not (row := await database.fetch_one(sql, account, day)) and is_sum:
            sums = "coalesce(sum(tokens), 0) AS tokens, coalesce(sum(usd), 0) AS usd"
            [row] = await database.fetch(f"SELECT {sums} FROM spending WHERE day = ?", day)
        return Spent(where, budget, now, **(row or {}))

    def _capped(self, place: str) -> list[str]:
        """The rows of `spending` whose caps bind the place."""
        budgets = {place: self._budget_for(place), _ALL: self._total}
        return [account for account, budget in budgets.items() if budget.is_capped]

    def _counts_dollars(self, place: str) -> bool:
        return bool(self._budget_for(place).usd_per_day or self._total.usd_per_day)

    def _place(self, scope: str | None) -> str:
        return self._places.current(Conversation(*address.split(scope))).place if scope else ""


async def spending_since(database: Database, day: str) -> list[Row]:
    """The `tokens` and `usd` of each `place` and `day`, from that day on."""
    sql = "SELECT place, day, tokens, usd FROM spending WHERE day >= ? AND place <> ?"
    return await database.fetch(sql, day, _ALL)


def _today(budget: Budget) -> str:
    return _now(budget).date().isoformat()


def _now(budget: Budget) -> datetime:
    return datetime.now(ZoneInfo(budget.timezone))


def dollars(amount: float) -> str:
    """With more digits for a small amount."""
    amount = round(amount, 6)  # or the order in which a sum was taken could decide a half cent
    return f"${amount:,.2f}" if amount >= 0.1 else f"${amount:.4f}"
