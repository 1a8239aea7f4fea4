"""The count, from what people see and what commands wrote. It never asks the gateway."""

import itertools
from collections import Counter

from soak.people import GAVE_UP

REPEAT = "This may be a repeat."
UNDER_WAY = "messages overtaken before Slack had its acknowledgement"
CORRECTED = "messages that such an overtaken one then corrected"
PROMISES = (
    "messages lost",
    "tools run twice",
    "tools run unapproved",
    "conversations out of order",
)
OTHERS = (
    *("messages sent", "messages answered", "commands run", "commands denied"),
    *("duplicates delivered", "buttons pressed again", "platform faults"),
    *(
        "posts marked as a possible repeat",
        "answers repeated, marked",
        "answers repeated, unmarked",
    ),
    *("calls with an unknown outcome", "runs given up"),
    UNDER_WAY,
    CORRECTED,
)


class Tally:
    def __init__(self, world, people):
        self.counts = dict.fromkeys((*OTHERS, *PROMISES), 0)
        self.broken = []  # a line for each broken promise
        self._world, self._ran = world, Counter(world.ran())
        self.counts["platform faults"] = sum(chat.faults.fired for chat in world.chats)
        for person in people:
            self.counts["duplicates delivered"] += person.duplicates
            where = person.conversation
            self._where = f"{person.chat.name} {where.channel}/{where.thread}"
            self._conversation(person.sent, person.shown())

    def _break(self, promise, sent, why):
        self.counts[promise] += 1
        self.broken.append(f"{promise}: {self._where}, message {sent.event.id}: {why}")

    def _conversation(self, messages, posts):
        text, counts, answered = "\n".join(posts), self.counts, []
        given_up, unknown = text.count(GAVE_UP), [p for p in posts if "Outcome unknown" in p]
        counts["runs given up"] += given_up
        counts["posts marked as a possible repeat"] += text.count(REPEAT)
        for sent in messages:
            counts["messages sent"] += 1
            doubted = bool(sent.command) and any(sent.command in post for post in unknown)
            counts["calls with an unknown outcome"] += doubted
            if sent.command:
                self._command(sent)
            places = [n for n, post in enumerate(posts) if sent.answer[-1] in post]
            if not places and given_up:
                given_up -= 1
            elif not places and self._was_corrected(sent, messages):
                counts[CORRECTED] += 1
            elif not places:
                asked = len(self._world.model.requests_for(sent.word))
                down = self._world.was_down(sent.event.at)
                why = f"no answer; {asked} model requests, {sent.presses} presses, {down=}"
                self._break("messages lost", sent, why)
            elif not all(word in text for word in sent.answer):
                self._break("messages lost", sent, "part of the answer is missing")
            elif sent.choice == "Approve" and not (self._ran[sent.command] or doubted):
                self._break("messages lost", sent, "its approved command never ran")
            else:
                counts["messages answered"] += 1
                answered.append((places[0], sent))
            for place in places[1:]:
                kind = "marked" if REPEAT in posts[place] else "unmarked"
                counts[f"answers repeated, {kind}"] += 1
        self._order(answered)

    def _was_corrected(self, sent, messages):
        """Whether the model got it and then an overtaken one. It answers only the newest."""
        world, earlier = self._world, messages[: messages.index(sent)]
        late = [one for one in earlier if world.was_under_way(one.event, sent.event.at)]
        return any(
            0 <= request.text.find(sent.word) < request.text.find(one.word)
            for one in late
            for request in world.model.requests_for(one.word)
        )

    def _command(self, sent):
        times = self._ran[sent.command]
        self.counts["commands run"] += bool(times)
        self.counts["commands denied"] += sent.choice == "Deny" and bool(sent.presses)
        self.counts["buttons pressed again"] += max(sent.presses - 1, 0)
        if times > 1:
            self._break("tools run twice", sent, f"ran {times} times")
        if times and (sent.choice == "Deny" or sent.ran_early or not sent.presses):
            self._break("tools run unapproved", sent, f"{sent.presses} presses of {sent.choice}")

    def _order(self, answered):
        pairs = itertools.combinations(answered, 2)
        swapped = [(a, b) for (here, a), (there, b) in pairs if here > there]
        ours = [a for a, b in swapped if not self._world.was_under_way(a.event, b.event.at)]
        others = {a.event.id for a, _ in swapped} - {a.event.id for a in ours}
        self.counts[UNDER_WAY] += len(others)
        if ours:
            down = self._world.was_down(ours[0].event.at)
            self._break("conversations out of order", ours[0], f"a later one came first, {down=}")
