"""Takes one person's turns out of a thread that others go on using.

A turn is a message and all that the agent did about it, so calls and results stay in pairs.
"""

import re
from dataclasses import dataclass, field, replace

from gateway.controller.records import Input, Run, ThreadRecord
from gateway.controller.store import message_table
from gateway.models.messages import Message, ToolResult
from gateway.models.wording import text_of
from gateway.storage import Transaction

_GONE = "(Removed at its author's request.)"
# Quotes carry a name and no id, and names are not unique, so all of them go.
_BACKGROUND = re.compile(r"\A\[Background from this chat.*\n(?:>.*\n)*\[End of background.*\n?")


@dataclass
class Removal:
    person: str
    runs: set[str]  # theirs; a run has the id of the message that began it
    answers: set[str]  # calls whose results quote them
    ids: set[str] = field(default_factory=set)  # of the messages and calls that went
    texts: list[str] = field(default_factory=list)  # of their messages
    open_calls: list[str] = field(default_factory=list)  # of the runs that went
    has_work: bool = False

    @classmethod
    async def of(cls, tx: Transaction, person: str, scope: str | None) -> "Removal":
        """A stored message has only a name for its author, so the audit trail says whose it is."""
        rows = await tx.fetch(
            "SELECT kind, run_id, call_id, details FROM audit WHERE conversation = ? "
            "AND person = ? AND kind IN ('run', 'decision')",
            *(scope, person),
        )
        runs = {row["run_id"] for row in rows if row["kind"] == "run"}
        worded = (row for row in rows if row["kind"] == "decision" and row["details"] != "{}")
        answers = {row["call_id"] for row in worded}
        for call_id in answers:  # the entry for the call's end repeats their reason
            sql = "UPDATE audit SET details = NULL WHERE conversation = ? AND call_id = ?"
            tx.execute(f"{sql} AND kind = 'tool_end'", scope, call_id)
        return cls(person, runs, answers)

    async def apply(self, tx: Transaction, thread: ThreadRecord) -> None:
        if thread.run and self._is_theirs(thread.run.input):
            self.runs.add(thread.run.id)
            self.open_calls += [call.request.id for call in thread.run.pending]
            self.ids.add(thread.run.cursor.message_id)
            thread.run = None
        thread.queued = await self._sift_queue(tx, thread.id)
        thread.length = await self._rewrite(tx, thread.id)
        working = await self._sift_run(tx, thread.run, thread.length) if thread.run else []
        for row in await tx.fetch("SELECT id FROM threads WHERE parent_id = ?", thread.id):
            if row["id"] not in working:  # a subagent's finished thread is never read again
                tx.execute("DELETE FROM messages WHERE thread_id = ?", row["id"])
                tx.execute("DELETE FROM threads WHERE id = ?", row["id"])
        # The memory's notes are written anew from the messages that are left.
        thread.observations, thread.tasks, thread.title = None, (), None
        thread.created_at += 0.001  # a gateway keeps recent transcripts by this and the id
        self.has_work |= thread.has_work
        sql = "UPDATE threads SET body = ? WHERE id = ?"
        tx.execute(sql, thread.model_dump_json(exclude_none=True), thread.id)
        if not thread.has_work:
            tx.execute("UPDATE threads SET busy_session = NULL WHERE id = ?", thread.id)

    async def _sift_queue(self, tx: Transaction, thread_id: str) -> int:
        kept = 0
        for row in await tx.fetch("SELECT id, body FROM inputs WHERE thread_id = ?", thread_id):
            if self._is_theirs(input := Input.model_validate_json(row["body"])):
                tx.execute("DELETE FROM inputs WHERE id = ?", row["id"])
            else:
                body = _unquoted(input).model_dump_json()
                tx.execute("UPDATE inputs SET body = ? WHERE id = ?", body, row["id"])
                kept += 1
        return kept

    async def _sift_run(self, tx: Transaction, run: Run, length: int) -> list[str]:
        """Somebody else's run. Returns the threads of its subagents."""
        run.input, run.cursor.length = _unquoted(run.input), length
        run.claim = ""  # a turn that has read their words is replaced by one that has not
        children = []
        for call, _ in run.calls():
            call.result = call.result and self._unanswered(call.result)
            if call.child:
                call.child.length = await self._rewrite(tx, call.child.thread_id)
                children.append(call.child.thread_id)
        return children

    async def _rewrite(self, tx: Transaction, thread_id: str) -> int:
        kept: list[Message] = []
        theirs = False
        for message in await message_table.newest(tx, thread_id, None):
            if message.role == "user":
                theirs = message.id in self.runs
                self.texts += [text_of(message)] if theirs else []
            if theirs:
                self.ids.update([message.id, *(call.id for call in message.tool_calls)])
            else:
                results = tuple(map(self._unanswered, message.tool_results))
                text = _BACKGROUND.sub("", message.text)
                kept.append(replace(message, text=text, background=(), tool_results=results))
        tx.execute("DELETE FROM messages WHERE thread_id = ?", thread_id)
        for seq, message in enumerate(kept):
            message_table.append(tx, thread_id, seq, message)
        return len(kept)

    def _is_theirs(self, input: Input) -> bool:
        return input.request_context.get("user") == self.person

    def _unanswered(self, result: ToolResult) -> ToolResult:
        return replace(result, result=_GONE) if result.tool_call_id in self.answers else result


def _unquoted(input: Input) -> Input:
    input.background = ()
    return input
