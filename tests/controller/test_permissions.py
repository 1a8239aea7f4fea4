"""What an approval covers: first as a table, then through a controller."""

import pytest

from fakes.controller import call, subagent
from gateway import Mode, Reach, as_tool
from gateway.controller.permissions import decide
from gateway.controller.records import AgentCursor, Call, Input, Rules, Run, Terms, ThreadRecord
from gateway.models.messages import ToolCall
from gateway.tools.grants import Grant

HOST = Grant("host", "docs.example.com")
CALLS = {
    "try": ("try_command", "execute", Terms(unasked=True, ruled_by="execute_command")),
    "library try": ("try_command", "execute", Terms(ruled_by="execute_command")),
    "edit": ("edit_file", "edit", Terms()),
    "delete": ("delete_file", "execute", Terms(covered_as="deletions", reach=Reach(True))),
    "contained": (
        "execute_command",
        "execute",
        Terms(covered_as="commands", reach=Reach(True, "make")),
    ),
    "open": (
        "execute_command",
        "execute",
        Terms(covered_as="commands", reach=Reach(False, "make")),
    ),
    "hosts": ("execute_command", "execute", Terms(covered_as="commands", reach=Reach(grants=()))),
    "fetch": ("fetch_url", "other", Terms(reach=Reach(grants=(HOST,)))),
    "publish": ("publish", "other", Terms(always_asks=True)),
    "uncategorised": ("deploy", None, Terms()),
    "built-in": ("ask_user", None, Terms(unasked=True)),
}
PLAN = {"covers": ("deletions", "commands")}


def tools(**rules):
    return {"rules": Rules(tools=rules)}


def categories(**rules):
    return {"rules": Rules(categories=rules)}


@pytest.mark.parametrize(
    ("which", "given", "policy"),
    [
        ("try", {}, "allow"),
        ("try", {"trusted": False}, "allow"),
        ("try", tools(execute_command="ask"), "ask"),
        ("try", tools(execute_command="deny"), "deny"),
        ("try", categories(execute="ask"), "ask"),
        ("try", categories(execute="deny") | PLAN, "deny"),
        ("library try", {}, "ask"),
        ("library try", PLAN, "ask"),
        ("edit", {}, "allow"),
        ("edit", PLAN | categories(edit="ask"), "ask"),
        ("delete", {}, "ask"),
        ("delete", PLAN, "allow"),
        ("delete", PLAN | tools(delete_file="ask"), "ask"),
        ("contained", {}, "ask"),
        ("contained", PLAN, "allow"),
        ("contained", PLAN | {"trusted": False}, "allow"),
        ("contained", {"covers": ("deletions",)}, "ask"),
        ("contained", PLAN | tools(execute_command="ask"), "ask"),
        ("contained", PLAN | categories(execute="ask"), "ask"),
        ("contained", PLAN | categories(execute="deny") | {"commands": ["make"]}, "deny"),
        ("open", PLAN, "ask"),
        ("open", {"commands": ["make"]}, "allow"),
        ("open", {"commands": ["make test"]}, "ask"),
        ("hosts", PLAN | {"commands": ["make"], "grants": [Grant("command", "make")]}, "ask"),
        ("fetch", PLAN, "ask"),
        ("fetch", {"grants": [HOST]}, "allow"),
        ("fetch", {"grants": [HOST], "trusted": False}, "ask"),
        ("fetch", {"grants": [Grant("host", "example.com")]}, "ask"),
        ("publish", PLAN | tools(publish="allow") | {"grants": [Grant("tool", "publish")]}, "ask"),
        ("publish", tools(publish="deny"), "deny"),
        ("uncategorised", categories(other="deny"), "deny"),
        ("uncategorised", categories(other="allow"), "ask"),
        ("uncategorised", {"grants": [Grant("category", "other")]}, "ask"),
        ("built-in", categories(other="deny"), "allow"),
    ],
)
def test_the_table(which, given, policy):
    name, category, terms = CALLS[which]
    run = Run(
        input=Input(id="run", content="", trusted=given.get("trusted", True)),
        cursor=AgentCursor(thread_id="thread", message_id="reply"),
        covers=given.get("covers", ()),
        commands=given.get("commands", []),
    )
    thread = ThreadRecord(id="thread", resource_id="team", run=run, grants=given.get("grants", []))
    asked = Call(request=ToolCall("call", name, {}), category=category, terms=terms)
    assert decide([given.get("rules", Rules())], thread, asked) == policy


APPROVED = {"action": "approved"}
MODES = [Mode(id="plan", read_only=True, transitions_to="build"), Mode(id="build")]
SUBMIT = call("submit_plan", title="Ship", plan="Ship it.")


def contained(bench, **settings):
    """`deploy` is contained unless it goes to prod."""
    deploy = as_tool(
        bench.deploy, covered_as="test deployments", reach=lambda args: Reach(args["to"] != "prod")
    )
    scout = subagent(tools=[deploy], default_model_id="test/p/scout")
    defaults = {"agent": bench.agent(tools=[deploy]), "modes": MODES, "subagents": [scout]}
    return defaults | {"plans_cover_contained": True} | settings


async def test_a_plan_covers_contained_work_for_its_run_and_its_subagents(stored):
    session = await stored.start(**contained(stored))
    [plan] = await stored.park(SUBMIT)
    assert "allows test deployments" in stored.model.last.prompts[0]
    session = await stored.restart()
    stored.model.will(call("deploy", to="a"), call("subagent", agent_type="scout", task="b"))
    stored.models["scout"].will(call("deploy", to="b"))
    await stored.reply(plan, APPROVED)
    assert (stored.ran, session.pending) == (["deploy a", "deploy b"], [])
    assert await stored.park(call("deploy", to="the next request"))


async def test_a_plan_does_not_cover_what_is_not_contained(bench):
    session = await bench.start(**contained(bench))
    [plan] = await bench.park(SUBMIT, call("deploy", to="prod"))
    await bench.reply(plan, APPROVED)
    assert (bench.ran, len(session.pending)) == ([], 1)


@pytest.mark.parametrize(
    "earlier", [{"plans_cover_contained": False}, {"permissions": {"tools": {"deploy": "ask"}}}]
)
async def test_a_plan_covers_only_what_its_card_showed(stored, earlier):
    await stored.start(**contained(stored, **earlier))
    [plan] = await stored.park(SUBMIT, call("deploy", to="a"))
    session = await stored.restart(plans_cover_contained=True, permissions={})
    await stored.reply(plan, APPROVED)
    assert (stored.ran, len(session.pending)) == ([], 1)


async def test_a_refusal_stops_the_calls_behind_it(bench):
    session = await bench.start()
    first, _, third = await bench.park(
        call("deploy", to="a") + call("deploy", to="b") + call("work") + call("deploy", to="c")
    )
    await bench.answer(first)
    await bench.answer(third)
    await bench.answer(session.pending[0].tool_call_id, "decline")
    assert bench.ran == ["deploy a"]
    assert all("A call before it was refused" in told for told in bench.model.last.results[2:])


async def test_a_refusal_withdraws_the_cards_behind_it(bench):
    session = await bench.start()
    done = call("task_write", tasks=[{"content": "deploy", "status": "completed"}])
    first, second = await bench.park(call("deploy", to="a") + call("deploy", to="b") + done)
    await bench.answer(first, "decline")
    assert [e.outcome for e in bench.heard.of("tool_settled")] == ["declined", "cancelled"]
    assert (session.pending, bench.heard.turns[-1]) == ([], "complete")
    assert not await bench.answer(second) and not session.display_state.tasks


async def test_a_refusal_in_a_subagent_stops_what_follows_in_both_replies(bench):
    scout = subagent(tools=[bench.deploy, bench.work], default_model_id="test/p/scout")
    await bench.start(subagents=[scout])
    bench.hold.released.set()
    bench.models["scout"].will(call("deploy") + call("work"))
    [waiting] = await bench.park(call("subagent", agent_type="scout", task="go") + call("work"))
    await bench.answer(waiting, "decline")
    assert (bench.ran, bench.heard.turns[-1]) == ([], "complete")


async def test_a_rule_that_denies_stops_the_changes_behind_it(bench):
    session = await bench.start(permissions={"tools": {"deploy": "deny"}})
    bench.model.will(call("deploy") + call("work") + call("look"))
    await session.send_message("go")
    assert bench.ran == ["look it"]


@pytest.mark.parametrize("policy", ["deny", "ask"])
async def test_a_misspelt_rule_is_refused(bench, policy):
    with pytest.raises(ValueError, match="did you mean deploy"):
        bench.make(permissions={"tools": {"deplyo": policy}})
    session = await bench.start(permissions={"tools": {"execute_command": policy}})
    with pytest.raises(ValueError, match="did you mean delete_file"):
        await session.permissions.set_for_tool("delete_files", policy)


async def test_with_dynamic_tools_a_misspelt_rule_is_logged(bench, caplog):
    rules = {"tools": {"shpi": "deny", "ship": "deny"}}
    session = await bench.start(tools=lambda _: {"ship": bench.deploy}, permissions=rules)
    await session.send_message("go")
    [warning] = caplog.messages
    assert "'shpi' names no tool; did you mean ship?" in warning
