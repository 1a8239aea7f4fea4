"""The approval rules, as tables."""

import pytest

from gateway import Approvals, Mode, Place
from gateway.chat import rules
from gateway.chat.port import Person
from gateway.controller.modes import Agent, Modes

PLAN = Mode("plan", available_tools=["read"], transitions_to="build")
BUILD = Mode("build")
ASK = Mode("ask", available_tools=["read"])
MODES = Modes([PLAN, BUILD, ASK], Agent("agent"), None)
USUAL, TWO, NOT_SELF = Approvals(), Approvals(quorum=2), Approvals(self_approval=False)
BOTH = Approvals(quorum=2, self_approval=False)
APPROVER, USER = (rules.Speaker("x", Person("1"), True, approves) for approves in (True, False))


@pytest.mark.parametrize(
    ("users", "approvers", "local", "person", "rights"),
    [
        ([], None, {}, Person("1"), (False, False)),
        (["x:1"], None, {}, Person("1"), (True, True)),
        (["y:1"], None, {}, Person("1"), (False, False)),
        (["x:@a:b.org"], None, {}, Person("@a:b.org"), (True, True)),
        (["x:1"], [], {}, Person("1"), (True, False)),
        (["x:1"], None, {}, Person("1", is_bot=True), (False, False)),
        (["x:*"], None, {}, Person("1"), (True, False)),
        (["x:*"], None, {}, Person(""), (False, False)),
        (["x:*"], ["x:*"], {}, Person("1", outsider=True), (False, False)),
        (["x:role:7"], None, {}, Person("1", groups=("role:7",)), (True, False)),
        ([], ["x:role:7"], {}, Person("1", groups=("role:7",)), (False, True)),
        (["x:1"], None, {"allowed_users": ["x:2"]}, Person("1"), (False, False)),
        (["x:1"], None, {"allowed_users": ["x:2"]}, Person("2"), (True, True)),
        (["x:1"], ["x:1"], {"approvers": ["x:2"]}, Person("1"), (True, False)),
    ],
)
def test_who_may_talk_and_approve(users, approvers, local, person, rights):
    general = Place(allowed_users=users, approvers=approvers)
    speaker = rules.listed("x", person, general, Place(**local))
    assert (speaker.may_talk, speaker.may_approve) == rights


@pytest.mark.parametrize(
    ("approvals", "redirectors", "earlier", "voter", "verdict"),
    [  # `a` has asked
        (USUAL, "", "", "a", "approved"),
        (USUAL, "b", "", "b", "approved"),
        (TWO, "", "", "a", "counted"),
        (TWO, "", "a", "a", "repeated"),
        (TWO, "b", "a", "b", "approved"),
        (NOT_SELF, "", "", "a", "own_request"),
        (NOT_SELF, "a", "", "a", "own_request"),
        (NOT_SELF, "", "", "b", "approved"),
        (NOT_SELF, "b", "", "b", "counted"),
        (NOT_SELF, "b", "b", "b", "repeated"),
        (NOT_SELF, "b", "", "a", "counted"),
        (NOT_SELF, "b", "b", "a", "approved"),
        (NOT_SELF, "b", "a", "b", "approved"),
        (NOT_SELF, "b", "", "c", "approved"),
        (NOT_SELF, "bc", "b", "c", "approved"),
        (BOTH, "b", "b", "a", "own_request"),
        (BOTH, "b", "b", "c", "approved"),
    ],
)
def test_what_a_vote_comes_to(approvals, redirectors, earlier, voter, verdict):
    tally = rules.tally(approvals, voter, set(earlier), asker="a", redirectors=set(redirectors))
    assert tally.verdict == verdict


@pytest.mark.parametrize(
    ("approvals", "own", "start", "ends", "inherits"),
    [
        (USUAL, PLAN, PLAN, True, True),
        (USUAL, BUILD, BUILD, True, True),
        (Approvals(plan_every_request=True), BUILD, PLAN, True, True),
        (Approvals(plan_every_request=True), ASK, ASK, True, True),
        (Approvals(plan_every_request=False), PLAN, PLAN, False, True),
        (Approvals(plan_every_request=False, quorum=2), PLAN, PLAN, True, False),
        (Approvals(plan_every_request=True).overridden_by(TWO), BUILD, PLAN, True, False),
        (NOT_SELF, BUILD, BUILD, True, False),
    ],
)
def test_where_a_request_starts_and_what_an_approval_covers(approvals, own, start, ends, inherits):
    assert rules.default_mode(approvals, own, MODES, {}) is start
    assert rules.approval_ends_with_work(approvals) == ends
    assert rules.approves_alone(approvals, APPROVER) == inherits
    assert not rules.approves_alone(approvals, USER)


@pytest.mark.parametrize(
    ("approvals", "speaker", "held", "chosen", "allowed"),
    [
        (USUAL, USER, (BUILD, BUILD), PLAN, True),
        (USUAL, USER, (PLAN, PLAN), BUILD, False),
        (USUAL, USER, (BUILD, PLAN), BUILD, False),
        (USUAL, USER, (PLAN, BUILD), BUILD, False),
        (USUAL, APPROVER, (PLAN, PLAN), BUILD, True),
        (TWO, APPROVER, (PLAN, PLAN), BUILD, False),
        (TWO, APPROVER, (BUILD, PLAN), BUILD, False),
    ],
)
def test_who_may_choose_a_mode(approvals, speaker, held, chosen, allowed):
    refusal = rules.switch_refusal(approvals, speaker, chosen, held=held, default=PLAN, tools={})
    assert (refusal is None) == allowed
