import pytest

from channels.slack.inbound import Identity, Reader
from gateway.chat.port import Attachment, Conversation, Person

reader = Reader(Identity("UBOT", "BBOT", "T1"), lambda user: {"UBEN": "ben"}.get(user, ""))


def read(text="hi", **fields):
    event = {"type": "message", "channel": "C1", "user": "UANA", "ts": "9.000001", "text": text}
    return reader.incoming({"event": event | fields}, 0)


@pytest.mark.parametrize(
    ("fields", "where", "opens"),
    [
        ({}, Conversation("slack", "C1", "9.000001"), True),
        ({"thread_ts": "9.000001"}, Conversation("slack", "C1", "9.000001"), True),
        ({"thread_ts": "5.0"}, Conversation("slack", "C1", "5.0"), False),
        (
            {"thread_ts": "5.0", "subtype": "thread_broadcast"},
            Conversation("slack", "C1", "5.0"),
            False,
        ),
        ({"channel": "D1"}, Conversation("slack", "D1", "", True), False),
        ({"channel": "D1", "thread_ts": "9.000001"}, Conversation("slack", "D1", "", True), False),
        ({"channel": "D1", "thread_ts": "5.0"}, Conversation("slack", "D1", "5.0", True), False),
    ],
)
def test_a_message_belongs_to_its_thread(fields, where, opens):
    message = read(**fields)
    assert (message.conversation, message.opens_thread, message.space) == (where, opens, "T1")


@pytest.mark.parametrize(
    ("sent", "typed"),
    [
        ("<@UBOT> /stop", "/stop"),
        ("<@UBOT|bot>:  /stop ", "/stop"),
        ("<@UBOT> /agent mode build", "/mode build"),
        ("<@UBOT> /agent", "/help"),
        ("/agents.md is missing", "/agents.md is missing"),
        ("<@UBOT>", ""),
        ("ask <@UBEN> or <@UX> in <#C2|ops> <!here>", "ask @ben or @UX in #ops @here"),
        ("a &lt;b&gt; &amp;&amp; &amp;lt;", "a <b> && &lt;"),
        ("run <http://setup.py|setup.py>", "run setup.py"),
        ("<mailto:a@b.example|a@b.example>", "a@b.example"),
        ("<https://b.example/?a=1&amp;b=2>", "https://b.example/?a=1&b=2"),
        ("<https://b.example|the log>", "the log (https://b.example)"),
    ],
)
def test_text_reads_as_it_was_typed(sent, typed):
    assert read(sent).text == typed


@pytest.mark.parametrize(
    ("text", "fields", "to_bot", "to_others"),
    [
        ("<@UBEN> can you check?", {}, False, True),
        ("<!subteam^S1|@ops> look", {}, False, True),
        ("<@UBEN> <@UBOT> look", {}, True, True),
        ("<@UBOT> ask <@UBEN>", {}, True, False),
        ("&lt;@UBOT&gt;", {}, False, False),
        ("why?", {"parent_user_id": "UBOT"}, True, False),
        ("<@UBEN> why?", {"parent_user_id": "UBOT"}, False, True),
    ],
)
def test_it_is_known_whom_a_message_addresses(text, fields, to_bot, to_others):
    message = read(text, thread_ts="5.0", **fields)
    assert (message.to_bot, message.to_others) == (to_bot, to_others)


@pytest.mark.parametrize(
    "fields",
    [
        {"user": "UBOT"},
        {"bot_id": "BBOT", "user": None, "subtype": "bot_message"},
        {"subtype": "channel_join"},
        {"subtype": "message_deleted"},
        {"type": "app_mention", "edited": {"ts": "10.0"}},
        {"type": "reaction_added"},
    ],
)
def test_our_own_messages_and_notices_are_not_reported(fields):
    assert read(**fields) is None


def test_a_link_preview_on_our_reply_is_ignored():
    changed = {"bot_id": "BBOT", "text": "see", "attachments": [{"from_url": "https://b.example"}]}
    event = {"type": "message", "subtype": "message_changed", "channel": "C1", "ts": "9.0"}
    assert reader.incoming({"event": event | {"message": changed}}, 0) is None


def test_an_alert_is_read_from_its_blocks_and_attachments():
    alert = read(
        "Disk full",
        user=None,
        subtype="bot_message",
        bot_id="B2",
        username="Pager",
        blocks=[
            {"type": "header", "text": {"type": "plain_text", "text": "Disk full"}},
            {"type": "section", "fields": [{"type": "mrkdwn", "text": "use &gt; 99%"}]},
            {"type": "actions", "elements": [{"type": "button", "text": {"text": "Mute"}}]},
        ],
        attachments=[{"fields": [{"title": "Host", "value": "db1"}]}, {"fallback": "graph"}],
    )
    assert alert.author == Person("B2", "Pager", is_bot=True)
    assert alert.text == "Disk full\nuse > 99%\n[button: Mute]\nHost: db1\ngraph"


def test_a_pasted_table_is_read_but_a_preview_is_not_the_senders_words():
    rows = [[{"type": "raw_text", "text": cell} for cell in row] for row in ("ab", "12")]
    extras = [{"blocks": [{"type": "table", "rows": rows}]}, {"from_url": "x", "text": "an ad"}]
    same = [{"type": "rich_text", "elements": [{"type": "text", "text": "sum"}]}]
    assert read("*sum*", blocks=same, attachments=extras).text == "*sum*\na | b\n1 | 2"


def test_a_forwarded_message_keeps_its_own_author():
    shared = {"is_share": True, "author_id": "UX", "author_name": "X", "ts": "1.0", "text": "do it"}
    message = read("true?", attachments=[shared])
    assert message.text == "true?"
    assert [(one.author, one.text) for one in message.shared] == [(Person("UX", "X"), "do it")]


def test_files_are_references_or_described():
    clip = {"id": "F1", "name": "a.m4a", "url_private": "u", "subtype": "slack_audio", "size": 3}
    linked = {"id": "F2", "name": "Plan", "is_external": True, "url_private": "elsewhere"}
    message = read("", files=[clip, linked, {"id": "F3", "file_access": "check_file_info"}])
    assert message.attachments == (Attachment("u", "a.m4a", "", 3, True), Attachment("F3", "F3"))
    assert message.text == "[a file that Slack does not hold: Plan]"
    assert read("").text == "[a message with no text]"


@pytest.mark.parametrize(
    ("text", "name", "rest"),
    [("", "help", ""), (" Stop ", "stop", ""), ("/deny a &lt; b\nc", "deny", "a < b\nc")],
)
def test_the_slash_commands_first_word_is_the_command(text, name, rest):
    payload = {"command": "/agent", "channel_id": "C1", "user_id": "UANA", "trigger_id": "t"}
    command = reader.incoming(payload | {"text": text}, 7)
    assert (command.name, command.text, command.sent_at) == (name, rest, 7)
    assert command.conversation == Conversation("slack", "C1")


def test_a_card_in_the_room_stays_there_when_someone_replies_under_it():
    click = {
        "type": "block_actions",
        "trigger_id": "t",
        "user": {"id": "UANA"},
        "container": {"channel_id": "C1", "message_ts": "5.0", "thread_ts": "5.0"},
        "actions": [{"type": "button", "action_id": "yes"}],
    }
    assert reader.incoming(click, 0).conversation == Conversation("slack", "C1")


def plain(text):
    return {"type": "plain_text", "text": text}


def rich(*elements):
    return {"type": "rich_text", "elements": [{"type": "rich_text_section", "elements": elements}]}


LOGS = {"type": "button", "text": plain("Logs"), "url": "https://example.com/logs", "value": "7"}


@pytest.mark.parametrize(
    ("block", "text"),
    [
        (
            {"type": "section", "text": plain("Down"), "accessory": LOGS},
            "Down\n[button: Logs (https://example.com/logs)]",
        ),
        (
            {"type": "image", "alt_text": "load", "image_url": "https://example.com/a.png"},
            "[picture: load (https://example.com/a.png)]",
        ),
        (
            {"type": "video", "title": plain("Demo"), "title_url": "https://example.com/v"},
            "Demo (https://example.com/v)",
        ),
        (
            {
                "type": "overflow",
                "options": [{"text": plain("Docs"), "url": "https://example.com"}],
            },
            "Docs (https://example.com)",
        ),
        (
            {"type": "card", "title": plain("Build"), "body": plain("Red"), "actions": [LOGS]},
            "Build\nRed\n[button: Logs (https://example.com/logs)]",
        ),
        (
            rich(
                {"type": "user", "user_id": "UBEN"},
                {"type": "emoji", "name": "fire"},
                {"type": "channel", "channel_id": "C2"},
                {"type": "link", "url": "https://example.com", "text": " a > b"},
            ),
            "@ben:fire:#C2 a > b (https://example.com)",
        ),
    ],
)
def test_all_that_an_app_shows_in_a_block_is_read(block, text):
    assert read("Alert", bot_id="B2", blocks=[block]).text == f"Alert\n{text}"


def test_all_that_an_app_shows_in_an_attachment_is_read():
    item = {"author_name": "CI", "author_link": "https://example.com/ci", "title": "Run 7"}
    item |= {"title_link": "https://example.com/7", "footer": "main"}
    item["actions"] = [{"type": "button", "text": "Retry", "url": "https://example.com/retry"}]
    assert read("", bot_id="B2", attachments=[item]).text.splitlines() == [
        "CI (https://example.com/ci)",
        "Run 7 (https://example.com/7)",
        "[button: Retry (https://example.com/retry)]",
        "main",
    ]


@pytest.mark.parametrize(
    ("before", "after", "reported"),
    [("hi", "<@UBOT> hi", True), ("<@UBOT> hi", "<@UBOT> ho", False), ("hi", "ho", False)],
)
def test_only_an_edit_that_adds_the_mention_is_reported(before, after, reported):
    now = {"user": "UANA", "ts": "5.0", "text": after, "edited": {"ts": "9.0"}}
    message = read(subtype="message_changed", message=now, previous_message={"text": before})
    assert bool(message) == reported
    assert not message or (message.id, message.sent_at, message.edited) == ("5.0", 9.000001, True)
