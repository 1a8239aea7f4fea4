"""Who may talk and approve, which mode a request starts in, and how far an approval reaches.

Everything here is pure: callers look the facts up, and act on the answer.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from gateway.chat import address
from gateway.chat.policy import Approvals, Place
from gateway.chat.port import Person
from gateway.controller.modes import Mode, Modes
from gateway.controller.records import Wait
from gateway.tools.tool import Tool

EVERYONE = "*"


@dataclass(frozen=True)
class Speaker:
    """A person, and their rights in one place."""

    channel: str
    person: Person
    may_talk: bool = False
    may_approve: bool = False

    @property
    def id(self) -> str:
        """The person as settings name them."""
        return address.on_channel(self.channel, self.person.id)

    @property
    def name(self) -> str:
        """A name that fits on one line."""
        return " ".join(self.person.name.split())[:80] or self.person.id


def is_group(entry: str) -> bool:
    """Whether an entry of an access list names a user group or a role."""
    return address.id_of(entry).startswith(("group:", "role:"))


def is_one_person(entry: str) -> bool:
    """Whether an entry of an access list names one person, and not a group or everyone."""
    return not is_group(entry) and address.id_of(entry) != EVERYONE


def access_lists(general: Place, local: Place) -> tuple[Sequence[str], Sequence[str]]:
    """A place's users and approvers. With no list of approvers, the users named singly approve."""
    users = (general.allowed_users if local.allowed_users is None else local.allowed_users) or ()
    approvers = general.approvers if local.approvers is None else local.approvers
    return users, tuple(filter(is_one_person, users)) if approvers is None else approvers


def listed(channel: str, person: Person, general: Place, local: Place) -> Speaker:
    """The rights that the access lists give a person."""
    if person.is_bot or not person.id:
        return Speaker(channel, person)
    ids = (person.id, *person.groups, *(() if person.outsider else (EVERYONE,)))
    names = {address.on_channel(channel, id) for id in ids}
    users, approvers = access_lists(general, local)
    return Speaker(channel, person, not names.isdisjoint(users), not names.isdisjoint(approvers))


def paired(speaker: Speaker, local: Place, *, as_approver: bool) -> Speaker:
    """The rights of someone who is paired. A place's own lists take precedence over pairing."""
    if local.allowed_users is not None:
        return speaker
    may_approve = speaker.may_approve or (as_approver and local.approvers is None)
    return Speaker(speaker.channel, speaker.person, True, may_approve)


def may_decide(speaker: Speaker, waits_for: Wait, asker_id: str) -> bool:
    """Approvers decide cards. A question grants nothing, so the asker may answer one too."""
    return speaker.may_approve or (waits_for == "question" and speaker.id == asker_id)


def may_steer(speaker: Speaker, *, is_asker: bool) -> bool:
    """The work under way listens to approvers, and to its asker while they may talk."""
    return speaker.may_approve or (is_asker and speaker.may_talk)


@dataclass(frozen=True)
class Tally:
    """What one more vote comes to, and how many votes the card needs in all."""

    verdict: Literal["approved", "counted", "own_request", "repeated"]
    needed: int


def tally(
    approvals: Approvals,
    voter: str,
    earlier: Collection[str],
    *,
    asker: str,
    redirectors: Collection[str] = (),
) -> Tally:
    """Count a vote. `earlier` are the approvers whose earlier votes `takes_vote` still takes.

    Without self-approval, nobody who has asked for or redirected the request approves it alone.
    """
    voters, needed = {voter, *earlier}, approvals.quorum
    if not takes_vote(approvals, voter, asker=asker, redirectors=redirectors):
        return Tally("own_request", needed)
    if not approvals.self_approval and voters <= {asker, *redirectors}:
        needed = max(needed, 2)
    if len(voters) >= needed:
        return Tally("approved", needed)
    return Tally("repeated" if voter in earlier else "counted", needed)


def takes_vote(
    approvals: Approvals, voter: str, *, asker: str, redirectors: Collection[str]
) -> bool:
    """Whether an approver's vote counts at all. The asker's may only second a redirector's."""
    seconds = approvals.quorum == 1 and any(one != asker for one in redirectors)
    return approvals.self_approval or voter != asker or seconds


def allows_grants(approvals: Approvals) -> bool:
    """Whether one approver's word is enough, so that Always allow or `/mode` may stand for it."""
    return approvals.quorum == 1 and approvals.self_approval


def approves_alone(approvals: Approvals, speaker: Speaker) -> bool:
    """Whether this person could approve a request of their own.

    Only then may it use the thread's grants or a mode beyond the default, and only then does
    approved work go on after they have redirected it.
    """
    return speaker.may_approve and allows_grants(approvals)


def approval_ends_with_work(approvals: Approvals) -> bool:
    """Whether the thread leaves the mode that an approved plan led to when that work ends."""
    return approvals.plan_every_request or not allows_grants(approvals)


def default_mode(approvals: Approvals, own: Mode, modes: Modes, tools: Mapping[str, Tool]) -> Mode:
    """Where a place's requests start. An operator who asks for plans by name overrides `own`."""
    insists = approvals.plan_every_request and "plan_every_request" in approvals.model_fields_set
    return planning_mode(own, modes, tools) if insists else own


def planning_mode(own: Mode, modes: Modes, tools: Mapping[str, Tool]) -> Mode:
    """The mode whose plans lead to `own`, or to less. Asking for a plan must add no tools."""
    if own.transitions_to:
        return own
    leads = [(mode, modes[mode.transitions_to]) for mode in modes.all if mode.transitions_to]
    exact = [mode for mode, to in leads if to is own]
    return next(iter(exact or [mode for mode, to in leads if to.is_within(own, tools)]), own)


def switch_refusal(
    approvals: Approvals,
    speaker: Speaker,
    chosen: Mode,
    *,
    held: Collection[Mode],
    default: Mode,
    tools: Mapping[str, Tool],
) -> str | None:
    """Why `/mode` is refused, if it is.

    `held` are the mode of the moment and the one that the thread returns to, so that nobody can
    make lasting what a plan has allowed for one piece of work.
    """
    if all(chosen.is_within(mode, tools) for mode in held):
        return None
    if not speaker.may_approve:
        return "Only an approver can switch to a mode with more tools."
    if not (allows_grants(approvals) or chosen.is_within(default, tools)):
        return "Here only an approved plan leads to a mode with more tools."
    return None
