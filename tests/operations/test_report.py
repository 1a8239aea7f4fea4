"""`gateway report` agrees with `/usage` and the audit trail, and keeps nothing forgotten."""

import json
import re
from collections import Counter
from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest

from fakes import forge_talk
from fakes.command import command, conversation_of, json_lines
from fakes.forges import *  # noqa: F403
from fakes.talk import ask, click, give, plan, running
from gateway.app.config.errors import SettingsError
from gateway.team.budgets import dollars
from rig.script import call, cut, fail, marker, say, script, stream

PRICED = {"GATEWAY_MODEL": "openai/gpt-4o"}


def midday_zone():
    """A time zone other than UTC in which no midnight can fall within a test."""
    return f"Etc/GMT{datetime.now(UTC).hour - 12 or 1:+}"


async def report(stage, *words):
    return json.loads(await command(stage, "report", "--json", *words))


async def test_it_tells_what_was_asked_what_came_of_it_and_what_it_cost(database):
    toml = f'budget.timezone = "{midday_zone()}"'
    async with running(toml=toml, env=PRICED, database=database) as stage:
        group, direct = stage.thread(), stage.dm()
        await ask(group, plan(), say("done"), text="Tidy the\nREADME")
        await stage.gateway.storage.database.execute(
            "UPDATE runs SET waiting_since = waiting_since - 90"
        )
        await click(group, "Approve", by=stage.carol)
        await ask(group, fail(say("never"), status=401), text="Break", by=stage.bob)
        await ask(direct, call("ask_user", question="Which?"), text="Choose")
        await give(group, "usage")

        whole = await report(stage)

        asking, broken, tidy = whole["requests"]
        assert tidy["title"].startswith("Tidy the README") and tidy["name"] == "alice"
        assert 90 <= tidy["seconds_waited"] < 120 and asking["seconds_waited"] == 0
        assert whole["total"]["outcomes"] == {"complete": 1, "error": 1, "waiting": 1}
        ended = await json_lines(stage, "audit", "--kind", "run")
        assert [(one["run"], one["person"], one["outcome"]) for one in ended] == [
            (one["run"], one["person"], one["outcome"]) for one in (tidy, broken)
        ]
        assert "refused" in broken["error"] and ended[1]["details"] == {"error": broken["error"]}
        tokens, usd = re.search(r"today: ([\d,]+) tokens and \$([\d.]*\d)", group.text).groups()
        for since in ("7d", "1h"):  # whole days, and a day that is cut
            here = await report(stage, "--since", since, "--place", tidy["place"].upper())
            assert here["total"]["tokens"] == int(tokens.replace(",", "")) == tidy["tokens"]
            assert here["total"]["usd"] == pytest.approx(float(usd), abs=1e-4)
            assert here["total"]["requests"] == len(here["requests"]) == 2
        for part in ("days", "places"):
            assert sum(one["tokens"] for one in whole[part]) == whole["total"]["tokens"]
        table = await command(stage, "report")
        assert all(text in table for text in ("3 requests", "Tidy the README", "refused"))
        assert re.search(r"\b1m[345]\d", table)
        assert "Nothing has happened" in await command(stage, "report", "--since", "2999-01-01")


@pytest.mark.slow
async def test_its_totals_equal_usage_and_the_audit_trail_whatever_became_of_the_runs(database):
    # With a cap on it, `/usage` gives the sum of all places.
    toml = f'[budget]\ntotal_usd_per_day = 100\ntimezone = "{midday_zone()}"'
    async with running(toml=toml, env=PRICED, database=database) as stage:
        group, direct = stage.thread(), stage.dm()
        await ask(group, call("subagent", agent_type="explorer", task=script(say("found"))))
        await ask(group, plan(), plan("Better."), by=stage.bob)
        await give(group, "deny", "No.")
        await give(group, "stop")
        await ask(group, fail(say("never"), status=401))
        await ask(direct, cut(say("at the second try")))
        await direct.ask(stream(1000, rate=20))
        await direct.until(lambda: "w00000" in direct.screen, "the first word")
        await give(direct, "stop")
        await give(direct, "new")
        await ask(direct, plan())
        await click(direct, "Reject")

        whole = await report(stage, "--since", "1d")

        total, places = whole["total"], {one["place"]: one for one in whole["places"]}
        for talk in (group, direct):
            await give(talk, "usage")
            here = places[(await json_lines(stage, "audit", "--kind", "command"))[-1]["place"]]
            assert f"here today: {here['tokens']:,} tokens and {dollars(here['usd'])}" in talk.text
        assert f"places today: {total['tokens']:,} tokens and {dollars(total['usd'])}" in group.text
        assert sum(one["tokens"] for one in whole["requests"]) == total["tokens"]
        assert total["requests"] == len(await json_lines(stage, "audit", "--kind", "request")) == 6
        ended = await json_lines(stage, "audit", "--kind", "run")
        assert total["outcomes"] == Counter(one["outcome"] for one in ended)
        assert {"complete", "aborted", "error"} == set(total["outcomes"])


async def test_a_platform_or_a_thread_is_refused_as_a_place():
    async with running() as stage:
        await ask(stage.thread(), say("ok"), text=(word := marker()))
        for place, why in [
            ("telegram", "no place"),
            (await conversation_of(stage, word), "thread"),
        ]:
            with pytest.raises(SettingsError, match=why):
                await report(stage, "--place", place)


async def test_each_period_counts_a_run_that_waited_overnight_once():
    zone = ZoneInfo(midday_zone())
    async with running(toml=f'budget.timezone = "{zone}"') as stage:
        await ask(chat := stage.dm(), plan(), say("done"))
        today = datetime.now(zone).date()
        noon = datetime.combine(today - timedelta(1), time(12), zone)
        async with stage.gateway.storage.database.transaction() as tx:
            tx.execute("UPDATE runs SET started_at = ?", noon.timestamp())
            for table in ("runs", "spending"):
                tx.execute(f"UPDATE {table} SET day = ?", str(noon.date()))
        await click(chat, "Approve")
        await give(chat, "usage")

        for since in ("2d", str(noon.date()), noon.replace(hour=9).isoformat()):
            found = await report(stage, "--since", since)
            assert [found["total"]["tokens"]] == [one["tokens"] for one in found["requests"]]
        total = (await report(stage, "--since", "1d"))["total"]
        assert total["requests"] == 0 and f"today: {total['tokens']:,} tokens" in chat.text


async def test_the_table_lists_the_newest_requests_and_json_lists_all(monkeypatch):
    monkeypatch.setattr("gateway.app.cli.report._LISTED", 2)
    monkeypatch.setattr("gateway.operations.report._PAGE", 2)
    async with running() as stage:
        for word in ("One", "Two", "Three"):
            await ask(stage.dm(), say("ok"), text=word)

        table, whole = await command(stage, "report"), await report(stage)

        assert re.search("3 requests.*Two.*Three.*newest 2 ", table, re.S) and "One" not in table
        assert [one["title"].split()[0] for one in whole["requests"]] == ["Three", "Two", "One"]


async def test_hostile_words_cannot_steer_a_terminal():
    hostile = "a\x1b]0;b\x07\x9b2J\u202ec\rd\nzz"
    async with running() as stage:
        await ask(stage.dm(), plan(title=hostile), text=hostile)
        sql = "UPDATE runs SET name = ?, title = ?, error = ?, outcome = 'error'"
        await stage.gateway.storage.database.execute(sql, *[hostile] * 3)

        for words in ("report", "report --json", "threads", "pending", "pending --json", "audit"):
            printed = await command(stage, *words.split())
            assert "]0;b" in printed and printed.replace("\n", "").isprintable()
            assert "\nzz" not in printed
        assert (await report(stage))["requests"][0]["name"] == hostile


async def test_threads_and_pending_show_titles_and_names():
    async with running() as stage:
        await ask(group := stage.thread(), say("ok"), text="First \x1b[31mwords")
        await ask(group, plan(), text="Second request", by=stage.bob)

        threads, pending = await command(stage, "threads"), await command(stage, "pending")

        assert "alice" in threads and "First" in threads and "\x1b" not in threads
        assert f"bob {stage.id(stage.bob)}" in pending and "Second request" in pending


async def test_forgetting_takes_the_words_and_leaves_the_figures():
    async with running() as stage:
        group, direct, secret = stage.thread(), stage.dm(), marker()
        await ask(group, say("ok"), text="Kept")
        await ask(group, plan(), text=secret, by=stage.bob)
        await ask(direct, say("ok"), text=f"direct {secret}")
        before = (await report(stage))["total"]

        await command(stage, "forget", await conversation_of(stage, "direct"), "--yes")
        await command(stage, "forget", "--person", stage.id(stage.bob), "--yes")

        after, table = await report(stage), await command(stage, "report")
        assert secret not in table and "bob" not in table and "Kept" in table
        assert after["total"]["outcomes"] == {"complete": 2, "forgotten": 1}
        assert after["total"]["tokens"] == before["tokens"]


@pytest.mark.slow
@pytest.mark.parametrize("forge", ["github"], indirect=True)
async def test_pull_requests_are_counted_as_opened_and_merged(forge):
    async with forge_talk.running(forge) as stage:
        await forge_talk.publish(thread := stage.thread())
        await forge.merge(1)
        await thread.sees("merged")

        found = await report(stage)

        assert [(it["number"], it["outcome"]) for it in found["pull_requests"]] == [
            (1, "opened"),
            (1, "merged"),
        ]
        assert re.search(r"#1 +merged +\d{4}-.*Z +telegram:", await command(stage, "report"))
        trail = await json_lines(stage, "audit", "--kind", "pull_request")
        counted = [one["outcome"] for one in trail if one["outcome"] in ("opened", "merged")]
        assert counted == ["opened", "merged"]
        assert found["total"]["pull_requests_opened"] == found["total"]["pull_requests_merged"] == 1
