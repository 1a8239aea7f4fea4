from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.memory.sizes import tokens
from gateway.memory.window import Window
from gateway.models.messages import File, Message, ToolCall, ToolResult


def fit(messages, most_tokens, **more):
    return Window(0, len(messages), messages).fit(most_tokens, **more)


def turn(name, size=40, steps=()):
    messages = [Message(name, "user", "u" * size)]
    for number, length in enumerate(steps):
        call = ToolCall(f"{name}.{number}", "write", {"content": "c" * length})
        result = ToolResult(call.id, "write", "r" * length)
        messages.append(Message(f"{call.id}a", "assistant", tool_calls=(call,)))
        messages.append(Message(f"{call.id}t", "tool", tool_results=(result,)))
    return messages


def chat(turns):
    return [m for n in range(turns) for m in (*turn(f"u{n}"), Message(f"a{n}", "assistant", "ok"))]


def test_a_thread_that_fits_is_left_alone():
    messages = chat(5)
    assert fit(messages, most_tokens=tokens(messages)) == messages


def test_last_messages_keeps_whole_turns_and_all_of_the_current_one():
    kept = fit(chat(5), most_tokens=999, last_messages=5)
    assert [m.id for m in kept] == ["u3", "a3", "u4", "a4"]
    working = turn("now", steps=[9, 9])
    assert fit(chat(2) + working, most_tokens=999, last_messages=1) == working


def test_the_cut_moves_in_steps():
    messages = chat(300)
    windows = [fit(messages[:end], most_tokens=2000) for end in range(301, 600, 2)]
    assert len({window[0].id for window in windows}) <= 7
    assert all(1400 < tokens(window) <= 2000 for window in windows)


def test_a_long_turn_keeps_its_request_and_newest_steps():
    messages = turn("now", steps=[400] * 30)
    kept = fit(messages, most_tokens=1000)
    assert kept[0].text.startswith(messages[0].text) and kept[-2:] == messages[-2:]
    assert "first 29 steps" in kept[0].text and "- write" in kept[0].text


def test_a_turn_of_very_many_tiny_steps_gets_notes_although_it_fits():
    assert len(fit(turn("now", steps=[1] * 299), most_tokens=10**6)) == 599
    kept = fit(turn("now", steps=[1] * 1500), most_tokens=10**6)
    assert len(kept) == 151 and "first 1425 steps" in kept[0].text


def test_what_is_too_big_alone_is_cut_and_says_so():
    scan = File("scan.pdf", b"x" * 900_000, "application/pdf")
    huge = Message("u", "user", "start " + "x" * 90_000 + " end", files=(scan,))
    (kept,) = fit([huge], most_tokens=500)
    assert kept.text.startswith("start") and not kept.files
    assert all(word in kept.text for word in ("cut to fit", " end", "scan.pdf"))


def test_a_requests_pictures_give_way_before_its_plan_does():
    pictures = tuple(File(f"{n}.png", b"%d" % n, "image/png") for n in range(11))
    call = ToolCall("plan", "submit_plan", {"plan": "Clamp the total. " * 400})
    approved = ToolResult(call.id, call.name, "Approved.", pinned=True)
    messages = [
        Message("u", "user", "go", files=pictures),
        Message("a", "assistant", tool_calls=(call,)),
        Message("t", "tool", tool_results=(approved,)),
        *turn("now", steps=[2500] * 10)[1:],
    ]
    kept = fit(messages, most_tokens=22_400)
    assert call.args["plan"] in kept[0].text and tokens(kept) <= 22_400
    assert kept[0].files[-1] is pictures[-1] and "'0.png'" in kept[0].text


def test_the_request_after_a_long_turn_finds_notes_on_it():
    work = [*turn("long", steps=[400] * 30), Message("end", "assistant", "It is fixed.")]
    kept = fit([*chat(2), *work, *turn("next")], most_tokens=2000)
    assert (kept[0].id, kept[-2].text, kept[-1].id) == ("long", "It is fixed.", "next")


def pdf(pages, size):
    data = b"%PDF-1.4 <</Type /Pages>>" + b"<</Type /Page>>" * pages + b"x" * size
    return File(f"{pages}.pdf", data, "application/pdf", f".uploads/{pages}.pdf")


def test_a_pdf_counts_by_its_pages_and_not_by_its_bytes():
    heavy, long = pdf(3, 10_000_000), pdf(200, 0)
    window = Window(0, 1, [Message("u", "user", "read", files=(heavy, long))])
    [shown] = window.fit(90_000)
    assert (shown.files, window.left_out) == ((heavy,), {"200.pdf"})
    assert ".uploads/200.pdf, for read_file" in shown.text
    sent = Message("u", "user", "read", files=(pdf(3, 3_000_000),))
    assert fit([sent, Message("a", "assistant", "ok"), *turn("next")], 90_000)[0] is sent


def test_the_oldest_pictures_go_first():
    photos = [File(f"{n}.jpg", bytes([n]) * 2_000_000, "image/jpeg") for n in range(18)]
    sent = [Message("u", "user", "look", files=tuple(photos))]
    window = Window(0, 1, sent)
    assert (window.fit(90_000)[0].files, len(window.left_out)) == (tuple(photos[-7:]), 11)
    later = [*sent, Message("a", "assistant", "ok"), *turn("thanks")]
    window = Window(0, 3, later)
    assert (window.fit(90_000)[0].files, window.left_out) == (tuple(photos[-3:]), set())


sizes = st.sampled_from([0, 30, 500, 20_000])


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(sizes, st.lists(sizes, max_size=5)), min_size=1, max_size=6),
    st.integers(60, 20_000),
    st.none() | st.integers(0, 12),
)
def test_any_window_fits_and_is_a_valid_history(shape, most_tokens, last_messages):
    messages = [m for n, (size, steps) in enumerate(shape) for m in turn(f"u{n}", size, steps)]

    kept = fit(messages, most_tokens=most_tokens, last_messages=last_messages)

    assert tokens(kept) <= most_tokens and kept[0].role == "user"
    assert f"u{len(shape) - 1}" in [m.id for m in kept] and kept[-1].id == messages[-1].id
    calls = [call.id for m in kept for call in m.tool_calls]
    assert calls == [result.tool_call_id for m in kept for result in m.tool_results]


def test_a_pdf_can_be_compared_with_that_of_the_last_request():
    sent = [Message(str(n), "user", "read", files=(pdf(n, n * 10**6),)) for n in (3, 4)]
    assert fit(sent, most_tokens=90_000) == sent
