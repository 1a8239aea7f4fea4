"""What one person's choice does to a card: a vote, a refusal or an answer."""

from collections.abc import Collection

from gateway.chat import address, rules
from gateway.chat.approvals.cards import CARD, Card, Voter
from gateway.chat.approvals.terms import APPROVERS, RunTerms, approvers_of, redirectors_of
from gateway.chat.approvals.waiting import WaitingCards
from gateway.chat.conversations.access import Access
from gateway.chat.conversations.places import Places
from gateway.chat.facts import Voted
from gateway.chat.port import ChannelError, Conversation, Person
from gateway.chat.request import Refused
from gateway.chat.rules import Speaker
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.records import Call, Note
from gateway.controller.transitions import suspensions

OVER = "That card is no longer waiting: it was decided or cancelled."
NOT_YOURS = "That did not count: only an approver can decide this card."
_NO_CHOICE = "That is not one of the choices."
_UNCHECKED = "That did not count: I cannot check the earlier approvals just now. Try again."
_NOT_COUNTED = {
    "own_request": "That did not count: you asked for this, so someone else must approve.",
    "repeated": "You have approved this already. It needs someone else as well.",
}
PLAN_CARD = Note("plan_card", Card)  # on a run: its approved plan's card, without the text


class Votes:
    """Applies `rules` to each choice, with the policy and people's rights as they are now."""

    def __init__(
        self, places: Places, access: Access, cards: WaitingCards, terms: RunTerms
    ) -> None:
        self._places, self._access, self._cards, self._terms = places, access, cards, terms

    async def lapsed(self, card: Card) -> set[str]:
        """Those who have voted on the card and are no longer approvers. Call it before `choose`."""
        lapsed = set()
        for id in card.votes:
            voter = card.voters.get(id) or _unrecorded(card, id)
            try:
                now = await self._access.standing(voter.person, voter.where, card.places[0].place)
            except ChannelError:
                raise Refused(_UNCHECKED) from None
            if not now.may_approve:
                lapsed.add(id)
        return lapsed

    async def still_holds(self, card: Card) -> bool:
        """Whether those who approved the card could do so again today."""
        approvals, human = self._places.approvals(card.places[0].place), self._access.human
        voters = {human(id) for id in card.votes.keys() - await self.lapsed(card)}
        if not approvals.self_approval and card.quorum == 1:
            voters.discard(human(card.asker_id))
        return len(voters) >= max(approvals.quorum, card.quorum)

    def choose(
        self,
        change: UnitOfWork,
        speaker: Speaker,
        where: Conversation,
        call_id: str,
        choice: str,
        text: str | None,
        lapsed: Collection[str] = (),
    ) -> None:
        """`choice` is a button's data, and `text` a reason, feedback or a typed answer.

        Raises:
            Refused: it does not count.
        """
        call, run = suspensions.pending(change, call_id), change.thread.run
        if not (run and call and (card := CARD.get(call))):
            raise Refused(OVER)
        if not rules.may_decide(speaker, call.waits_for, card.asker_id):
            raise Refused(NOT_YOURS)
        approves = choice in ("approve", "always")
        plan_in = None
        if call.waits_for == "question" or (text and not approves):
            plan_in = self._terms.redirect(change, speaker, card.places[0].place)
        if call.waits_for == "question":
            options = dict(enumerate(call.request.args.get("options") or ()))
            if (answer := options.get(int(choice)) if choice.isdecimal() else text) is None:
                raise Refused(_NO_CHOICE)
            suspensions.answer(change, call, answer, speaker.id)
            if plan_in and answer not in options.values():  # an option is the agent's own idea
                suspensions.withdraw_approval(change, plan_in)
            return
        if not (approves or choice in ("deny", "changes")):
            raise Refused(_NO_CHOICE)
        change.record(Voted(by=speaker.id, source=where.key, call_id=call_id, outcome=choice))
        if call.root and call.root not in (str(change.core.workspace.root), run.input.workspace):
            suspensions.refuse(change, call, "The card is void: it was made for another workspace.")
        elif approves:
            card.votes = {id: name for id, name in card.votes.items() if id not in lapsed}
            card.voters[speaker.id] = Voter(person=speaker.person, where=where)
            self._approve(change, speaker, call, card, always=choice == "always")
        elif call.waits_for == "plan":
            suspensions.reject_plan(change, call, speaker.id, text)
        else:
            suspensions.decide(change, call, "decline", speaker.id, text)
            if plan_in:
                suspensions.withdraw_approval(change, plan_in)

    def _approve(
        self, change: UnitOfWork, speaker: Speaker, call: Call, card: Card, *, always: bool
    ) -> None:
        approvals, human = self._places.approvals(card.places[0].place), self._access.human
        asker, redirectors = human(card.asker_id), set(map(human, redirectors_of(change.run)))
        card.votes = {
            id: name
            for id, name in card.votes.items()
            if rules.takes_vote(approvals, human(id), asker=asker, redirectors=redirectors)
        }
        earlier = set(map(human, card.votes))
        tally = rules.tally(
            approvals, human(speaker.id), earlier, asker=asker, redirectors=redirectors
        )
        if refusal := _NOT_COUNTED.get(tally.verdict):
            raise Refused(refusal)
        card.votes[speaker.id], card.quorum = speaker.name, tally.needed
        if tally.verdict == "counted":
            self._cards.show(change, card, call)
            return
        CARD.set(call, card)
        APPROVERS.set(change.run, approvers_of(change.run) | card.votes)
        if call.waits_for == "plan":
            PLAN_CARD.set(change.run, card.model_copy(update={"sections": (), "cautions": ()}))
            suspensions.approve_plan(change, call, speaker.id)
        elif always and card.offers_grant and rules.allows_grants(approvals):
            suspensions.decide(change, call, "always_allow", speaker.id, "always, in this thread")
        else:
            suspensions.decide(change, call, "approve", speaker.id)


def _unrecorded(card: Card, id: str) -> Voter:
    """The first release stored only a voter's id."""
    where = next(place for place in card.places if place.channel == address.channel_of(id))
    return Voter(person=Person(address.id_of(id)), where=where)
