"""Takes one person's turns out of a thread that others go on using.

A turn is a message and all that the agent did about it, so calls and results stay in pairs.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from gateway.chat.approvals.waiting import SENT_BACK
from gateway.chat.conversations.origin import Origin
from gateway.controller.records import Input, Run, ThreadRecord
from gateway.controller.store import input_table, message_table, thread_table
from gateway.models.messages import Message, Quote, ToolResult
from gateway.operations import conversations, erasing
from gateway.storage import Database, Transaction

_GONE = "(Removed at its author's request.)"


@dataclass
class Speakers:
    """The people whose words a conversation holds."""

    authors: set[str | None] = field(default_factory=set)  # of messages to the agent
    quoted: set[str | None] = field(default_factory=set)  # as background, or in a call's result

    async def add(self, database: Database, thread: ThreadRecord) -> None:
        """Look through a thread, its queue and its run."""
        async for message in conversations.messages(database, thread):
            self._add(message)
            self.quoted.update(result.by for result in message.tool_results)
        if thread.queued:
            async with database.transaction() as tx:
                for input in (await input_table.of_thread(tx, thread.id)).values():
                    self._add(input)
        if thread.run:
            self._add(thread.run.input)
            self.quoted.update(call.result.by for call, _ in thread.run.calls() if call.result)

    def _add(self, said: Message | Input) -> None:
        self.authors.add(said.author_id)
        self.quoted.update(quote.author_id for quote in said.background)


@dataclass
class Removal:
    """Rewrites threads, and collects what the caller must then remove elsewhere."""

    person: str
    ids: set[str] = field(default_factory=set)  # of the runs, messages and calls that went
    answered: set[str] = field(default_factory=set)  # the calls whose results quoted the person
    uploads: list[str] = field(default_factory=list)
    interrupted: bool = False  # a gateway has a run to drop or to take up

    async def apply(self, tx: Transaction, thread: ThreadRecord) -> None:
        """Take the person out of a thread, and store it."""
        self.interrupted |= bool(thread.run or thread.queued)
        if (run := thread.run) and run.input.author_id == self.person:
            self.ids.update((run.id, run.cursor.message_id))
            self.ids.update(call.request.id for call, _ in run.calls())
            self.uploads += run.input.uploads
            thread.run = None
        thread.queued = await self._sift_queue(tx, thread.id)
        thread.length = await self._sift_messages(tx, thread.id)
        at_work = await self._sift_run(tx, thread.run, thread.length) if thread.run else set()
        for child in await thread_table.children(tx, thread.id):
            if child.id not in at_work:  # its task may repeat the person's words
                await thread_table.erase(tx, child.id)
        # The memory's notes are written anew from the messages that are left.
        thread.observations, thread.tasks, thread.title = None, (), None
        thread.revision += 1
        thread_table.save(tx, thread)

    async def _sift_queue(self, tx: Transaction, thread_id: str) -> int:
        kept = 0
        for row_id, input in (await input_table.of_thread(tx, thread_id)).items():
            if input.author_id == self.person:
                input_table.remove(tx, row_id)
                self.uploads += input.uploads
            else:
                input_table.replace(tx, row_id, self._sifted_input(input))
                kept += 1
        return kept

    async def _sift_run(self, tx: Transaction, run: Run, length: int) -> set[str]:
        """Somebody else's run goes on. Returns the ids of its subagents' threads."""
        run.input, run.cursor.length = self._sifted_input(run.input), length
        run.claim = ""  # the model call under way has read the person's words, so it is made again
        SENT_BACK.set(run, None)
        children = set()
        for call, _ in run.calls():
            call.result = call.result and self._sifted_result(call.result)
            if call.child:
                call.child.length = await self._sift_messages(tx, call.child.thread_id)
                children.add(call.child.thread_id)
        return children

    async def _sift_messages(self, tx: Transaction, thread_id: str) -> int:
        kept = [*self._others_turns(await message_table.read(tx, thread_id))]
        message_table.replace_all(tx, thread_id, kept)
        return len(kept)

    def _others_turns(self, messages: list[Message]) -> Iterator[Message]:
        """What somebody says in the middle of another's turn goes or stays by itself."""
        in_their_turn = False
        for message in messages:
            is_by_them = message.author_id == self.person
            if message.starts_turn:
                in_their_turn = is_by_them
            if is_by_them or (in_their_turn and message.role != "user"):
                self.ids.update([message.id, *(call.id for call in message.tool_calls)])
                self.uploads += erasing.files_of(message)
            else:
                yield self._sifted_message(
                    replace(message, interjection=None) if in_their_turn else message
                )

    def _sifted_message(self, message: Message) -> Message:
        background = self._sifted_quotes(message.background)
        theirs = {it.upload for it in message.background if it.upload and it not in background}
        self.uploads += theirs
        return replace(
            message,
            background=background,
            tool_results=tuple(map(self._sifted_result, message.tool_results)),
            uploads=tuple(path for path in message.uploads if path not in theirs),
            files=tuple(
                file for file in message.files if theirs.isdisjoint({file.name, file.path})
            ),
        )

    def _sifted_input(self, input: Input) -> Input:
        input.background = self._sifted_quotes(input.background)
        if origin := Origin.of(input):  # the plan that it revises may have been the person's
            files = tuple(file for file in origin.quoted_files if file.author_id != self.person)
            input.origin = origin.model_copy(
                update={"revises": None, "quoted_files": files}
            ).stored()
        return input

    def _sifted_quotes(self, quotes: tuple[Quote, ...]) -> tuple[Quote, ...]:
        """The first release stored no author's id with a quote, so such a quote goes too."""
        return tuple(quote for quote in quotes if quote.author_id not in (self.person, None))

    def _sifted_result(self, result: ToolResult) -> ToolResult:
        if result.by != self.person:
            return result
        self.answered.add(result.tool_call_id)
        return replace(result, result=_GONE, by=None)
