"""A program that builds a channel itself gets its secrets masked, as `gateway run` does."""

import secrets

import pytest

from channels.discord import DiscordChannel
from channels.slack import SlackChannel
from channels.telegram import TelegramChannel
from gateway.masking import MASK, mask


@pytest.mark.parametrize(
    ("channel", "names"),
    [
        (SlackChannel, ["bot_token", "app_token", "signing_secret"]),
        (DiscordChannel, ["token"]),
        (TelegramChannel, ["token", "webhook_secret"]),
    ],
)
def test_every_secret_that_a_channel_is_given_is_masked(channel, names):
    given = {name: secrets.token_hex(12) for name in names}
    channel(**given)
    assert [mask(value) for value in given.values()] == [MASK] * len(names)
