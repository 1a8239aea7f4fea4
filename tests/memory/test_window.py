from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.memory.window import fit, tokens
from gateway.models.messages import File, Message, ToolCall, ToolResult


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
    assert fit(messages, most_tokens=tokens(messages)) is messages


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
    assert kept[0] is messages[0] and kept[-4:] == messages[-4:]


def test_what_is_too_big_alone_is_cut_and_says_so():
    scan = File("scan.pdf", b"x" * 900_000, "application/pdf")
    huge = Message("u", "user", "start " + "x" * 90_000 + " end", files=(scan,))
    (kept,) = fit([huge], most_tokens=500)
    assert kept.text.startswith("start") and not kept.files
    assert all(word in kept.text for word in ("cut to fit", " end", "scan.pdf"))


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
