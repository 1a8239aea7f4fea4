import csv
import io
import json

import pytest

from fakes.command import command, json_lines
from fakes.gateway import running
from gateway.app.config.errors import SettingsError
from gateway.operations import output
from gateway.team import audit
from rig.script import call, say

BUILD = {"GATEWAY_DEFAULT_MODE": "build"}


async def test_the_trail_tells_who_asked_who_approved_and_exactly_what_ran(database):
    async with running(env=BUILD, database=database) as stage:
        thread, exact = stage.thread(), 'echo  "é" > a'
        word = await thread.ask(call("execute_command", command=exact), say("done"), by=stage.bob)
        await thread.click("Always allow", by=stage.carol)
        await thread.sees("done")
        await stage.idle()  # a streamed answer shows before its run has ended
        await thread.command("revoke")
        await stage.idle()

        entries = await json_lines(stage, "audit")

    alice, bob, carol = map(stage.id, (stage.alice, stage.bob, stage.carol))
    assert [(one["kind"], one["person"], one["outcome"]) for one in entries] == [
        ("request", bob, None),
        ("card", bob, None),
        ("vote", carol, "always"),
        ("decision", carol, "approved"),
        ("grant", carol, None),
        ("tool_start", bob, None),
        ("tool_end", bob, "ok"),
        ("run", bob, "complete"),
        ("command", alice, None),
        ("revoke", alice, None),
    ]
    by_kind = {one["kind"]: one for one in entries}
    assert word in by_kind["request"]["details"]["text"]
    assert by_kind["card"]["details"]["args"] == {"command": exact}
    assert by_kind["tool_start"]["details"]["args"] == {"command": exact}
    assert len({one["call"] for one in entries} - {None}) == 1
    assert len({(one["place"], one["conversation"]) for one in entries}) == 1
    assert {one["kind"] for one in entries} <= set(audit.KINDS)


async def test_refused_calls_are_recorded_and_votes_that_did_not_count_are_not():
    async with running(toml="[approvals]\nself_approval = false") as stage:
        thread = stage.thread()
        await thread.ask(
            call("write_file", path="a", content="b"), call("submit_plan", title="T", plan="P")
        )
        await thread.click("Approve")
        await stage.idle()

        assert await json_lines(stage, "audit", "--kind", "vote,decision") == []
        [refused] = await json_lines(stage, "audit", "--kind", "tool_end")
        assert (refused["name"], refused["outcome"]) == ("write_file", "denied")
        assert refused["details"]["args"] == {"path": "a", "content": "b"}


async def test_filters_pages_and_csv(database, monkeypatch):
    monkeypatch.setattr(audit, "_PAGE", 2)
    secret = 'quo"ted-secret-1'
    async with running(env={"SOME_TOKEN": secret}, database=database) as stage:
        first, second = stage.dm(), stage.dm()
        await first.turn(call("=HYPERLINK(1)", key=secret))
        await second.turn(text="two\nlines \u202e")
        await stage.idle()
        everything = await json_lines(stage, "audit")

        async def kinds(*filters):
            return [one["kind"] for one in await json_lines(stage, "audit", *filters)]

        assert await kinds() == ["request", "tool_end", "run", "request", "run"]
        assert await kinds("--person", stage.id(second.user).title()) == ["request", "run"]
        assert await kinds("--place", everything[0]["place"], "--kind", "Run") == ["run"]
        assert await kinds("--since", "1h") == await kinds("--since", "2020-01-01") == await kinds()
        assert (
            await kinds("--until", "1h") == await kinds("--since", "2999-01-01T09:00+02:00") == []
        )
        assert everything[1]["details"]["args"] == {"key": "[secret]"}
        rows = list(csv.DictReader(io.StringIO(await command(stage, "audit", "--format", "csv"))))
        assert rows[1]["name"] == "'=HYPERLINK(1)"
        assert [json.loads(row["details"]) for row in rows] == [e["details"] for e in everything]
        for wrong, hint in (
            ("--since=soon", "7d"),
            ("--kind=votes", "vote"),
            ("--person=ana", "id"),
        ):
            with pytest.raises(SettingsError, match=hint):
                await command(stage, "audit", wrong)


@pytest.mark.parametrize("text", ["=1", "+1", "-1", "@a", " =1", "\t=1", "\r=1", "＝1"])
def test_no_cell_starts_a_formula(text):
    [[cell]] = csv.reader([output.csv_line([text])])
    assert cell[0] in "'\\"


def test_nothing_printed_can_steer_a_terminal():
    hostile = "a\x1b[2J\x9b\x07\r\n\u202e\u2028\ud800 é"
    assert output.line(hostile).isprintable()
    assert output.json_line(hostile).isprintable()
    assert json.loads(output.json_line(hostile)) == hostile
