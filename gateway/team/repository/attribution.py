"""What a commit says about the run that made it."""

import re
from collections.abc import Sequence

from gateway.chat.approvals.cards import clipped
from gateway.chat.conversations.origin import origin_of
from gateway.controller.records import Record, ThreadRecord

PLAN = "approved_plan"  # in a run's notes: the `id` and `title` of its latest
_MOST_NAMED = 3


class Attribution(Record):
    run_id: str = ""
    title: str = ""
    trailers: tuple[str, ...] = ()

    @classmethod
    def of(cls, thread: ThreadRecord) -> "Attribution":
        run, origin = thread.run, origin_of(thread)
        assert run
        people = [("Approved-by", *one) for one in run.notes.get("approvers", {}).items()]
        if origin and origin.asker:
            people.insert(0, ("Requested-by", origin.asker_id, origin.asker.name))
        trailers = (f"{role}: {_plain(name)} ({_plain(id)})" for role, id, name in people)
        title = run.notes.get(PLAN, {}).get("title", "")
        return cls(run_id=run.id, title=title, trailers=tuple(trailers))

    def message(self, paths: Sequence[str] = (), prefix: str = "") -> str:
        more = f" and {len(paths) - _MOST_NAMED} more" if len(paths) > _MOST_NAMED else ""
        subject = self.title or f"Change {', '.join(paths[:_MOST_NAMED])}{more}"
        return "\n".join([clipped(prefix + subject, 100), "", *self.trailers]).strip() + "\n"


def _plain(name: str) -> str:
    """People choose their names, and forges act on `@name`, `fixes #1` and `[skip ci]`."""
    return clipped(re.sub(r"[@#<>()\[\]]", " ", name), 80) or "someone"
