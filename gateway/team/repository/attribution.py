"""What a commit says about the run that made it."""

import re
from collections.abc import Sequence

from gateway.chat.approvals.cards import clipped
from gateway.chat.approvals.terms import approvers_of
from gateway.chat.conversations.origin import origin_of
from gateway.controller.records import Note, Record, ThreadRecord

_MOST_NAMED = 3


class Plan(Record):
    """A plan that was approved."""

    id: str  # later plans have greater ids
    title: str
    text: str = ""


PLAN = Note("approved_plan", Plan)  # a run's latest


class Attribution(Record):
    """Whose work a commit is, and what it is called."""

    run_id: str = ""
    title: str = ""
    trailers: tuple[str, ...] = ()

    @classmethod
    def of(cls, thread: ThreadRecord) -> "Attribution":
        """The attribution of the thread's current run."""
        run, origin = thread.run, origin_of(thread)
        assert run
        people = [("Approved-by", *one) for one in approvers_of(run).items()]
        if origin and origin.asker:
            people.insert(0, ("Requested-by", origin.asker_id, origin.asker.name))
        trailers = (f"{role}: {_plain(name)} ({_plain(id)})" for role, id, name in people)
        title = plan.title if (plan := PLAN.get(run)) else ""
        return cls(run_id=run.id, title=title, trailers=tuple(trailers))

    def message(self, paths: Sequence[str] = (), prefix: str = "") -> str:
        """A commit message, titled after the changed `paths` if there is no better title."""
        subject = clipped(prefix + (self.title or _title_for(paths)), 100)
        return "\n".join([subject, "", *self.trailers]).strip() + "\n"


def joined(message: str, other: str) -> str:
    """`message`, also naming the people of `other`, for one commit that replaces both."""
    subject, _, body = message.partition("\n")
    trailers = re.findall(r"^(?:Requested|Approved)-by: .*", other, re.MULTILINE)
    more = [line for line in trailers if line not in body.split("\n")]
    return f"{subject}\n\n" + "\n".join([body.strip(), *more]).strip() + "\n"


def _title_for(paths: Sequence[str]) -> str:
    """The stand-in title of a commit that no plan names. Publishing replaces it."""
    more = f" and {len(paths) - _MOST_NAMED} more" if len(paths) > _MOST_NAMED else ""
    return f"Change {', '.join(paths[:_MOST_NAMED])}{more}"


def _plain(name: str) -> str:
    """People choose their names, and forges act on `@name`, `fixes #1` and `[skip ci]`."""
    return clipped(re.sub(r"[@#<>()\[\]]", " ", name), 80) or "someone"
