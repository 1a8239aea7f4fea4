"""Whether a call runs, asks or is refused. Everything here is pure."""

import hashlib
import json
from collections.abc import Collection, Sequence

from gateway.controller.records import Call, Policy, Rules, Terms, ThreadRecord
from gateway.models.messages import ToolCall
from gateway.tools.grants import Grant
from gateway.tools.tool import Reach, Tool

_UNASKED_CATEGORIES = ("read", "edit")


def rule_for(
    rules: Sequence[Rules], name: str, category: str | None, declared: Terms | Tool
) -> Policy | None:
    """The tool's rule, else that of the tool it is ruled by, else its category's.

    The first of `rules` that has one counts. A tool with no category is held back by the rule for
    `other`, but never let through by it.
    """
    for tool in (name, declared.ruled_by):
        for layer in rules:
            if tool in layer.tools:
                return layer.tools[tool]
    if category is None and declared.unasked:  # the controller's own tools
        return None
    for layer in rules:
        policy = layer.categories.get(category or "other")
        if policy and (category or policy != "allow"):
            return policy
    return None


def by_rule(
    rules: Sequence[Rules], name: str, category: str | None, declared: Terms | Tool
) -> Policy:
    """What the rules say of a tool, or else its default."""
    unasked = declared.unasked or category in _UNASKED_CATEGORIES
    return rule_for(rules, name, category, declared) or ("allow" if unasked else "ask")


def is_granted(
    thread: ThreadRecord | None, name: str, category: str | None, narrower: Collection[Grant] = ()
) -> bool:
    """Whether the thread has a grant for the whole tool, for its category, or in `narrower`."""
    wanted = (Grant("tool", name), Grant("category", category or ""), *narrower)
    return thread is not None and any(grant in thread.grants for grant in wanted)


def decide(rules: Sequence[Rules], thread: ThreadRecord, call: Call) -> Policy:
    """Whether a call of the thread's run may go ahead without a card of its own."""
    name, run = call.request.name, thread.run
    assert run
    # A card raised before terms were stored tells them by what it offered.
    offered = Reach(grants=(call.grant,) if call.grant else ())
    terms = call.terms or Terms(always_asks=not call.grant, reach=offered)
    policy, reach = by_rule(rules, name, call.category, terms), terms.reach
    if policy == "deny":
        return "deny"
    if terms.always_asks or reach.asks or call.outdated is not None or is_in_doubt(thread, call):
        return "ask"
    if policy == "allow" or reach.command in run.commands:
        return "allow"
    # A rule that says to ask outranks the plan, even if it was set after the plan's card.
    is_covered = reach.contained and terms.covered_as in run.covers
    if is_covered and rule_for(rules, name, call.category, terms) is None:
        return "allow"
    granted = run.input.trusted and is_granted(thread, name, call.category, reach.grants or ())
    return "allow" if granted else "ask"


def digest(request: ToolCall) -> str:
    """The same for two calls of one tool with the same arguments."""
    text = json.dumps([request.name, request.args], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def is_in_doubt(thread: ThreadRecord, call: Call) -> bool:
    """Whether the call repeats one that may or may not have taken effect."""
    only_reads = call.category == "read" or (call.terms and call.terms.read_only)
    return bool(thread.doubts) and not only_reads and digest(call.request) in thread.doubts
