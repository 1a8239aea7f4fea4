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
    assert alert.text == "Disk full\nuse > 99%\nHost\ndb1\ngraph"


def test_a_pasted_table_is_read_but_a_preview_is_not_the_senders_words():
    rows = [[{"type": "raw_text", "text": cell} for cell in row] for row in ("ab", "12")]
    extras = [{"blocks": [{"type": "table", "rows": rows}]}, {"from_url": "x", "text": "an ad"}]
    same = [{"type": "rich_text", "elements": [{"type": "text", "text": "sum"}]}]
    assert read("*sum*", blocks=same, attachments=extras).text == "*sum*\na | b\n1 | 2"


def test_a_forwarded_message_keeps_its_own_author():
    shared = {"is_share": True, "author_id": "UX", "author_name": "X", "ts": "1.0", "text": "do it"}
    message = read("true?", attachments=[shared])
    assert message.text == "true?"
    assert (message.quoted.author, message.quoted.text) == (Person("UX", "X"), "do it")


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
