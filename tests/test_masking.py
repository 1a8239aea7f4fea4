import pytest

from gateway.masking import MASK, keep_secret, mask, mask_unfinished


def test_a_secret_that_contains_another_is_hidden_whole():
    keep_secret("tangerine")
    keep_secret("tangerine-dream-42")
    assert mask("a tangerine-dream-42 and a tangerine") == f"a {MASK} and a {MASK}"


@pytest.mark.parametrize("word", ["ollama", "lm-studio", "Postgres", "none"])
def test_a_placeholder_key_leaves_replies_alone(word):
    keep_secret(word)
    assert mask(f"Start {word} first") == f"Start {word} first"


def test_no_part_of_a_secret_shows_while_it_is_still_arriving():
    secret = "xoxb-streamed-0123456789"
    keep_secret(secret)
    shown = {mask_unfinished(f"It is {secret[:size]}") for size in range(3, len(secret) + 1)}
    assert shown == {"It is ", f"It is {MASK}"}
