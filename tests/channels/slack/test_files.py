import pytest
from yarl import URL

from channels.slack.files import trusted_url
from fakes.slack import FullerSlack, place
from gateway.chat.port import Attachment, Rejected, Unavailable, Upload

API = URL("https://slack.com/api/")


@pytest.mark.parametrize(
    "address",
    [
        "http://files.slack.com/a",
        "https://files.slack.com:8443/a",
        "https://files.slack.com.example/a",
        "https://files.slack.com@b.example/a",
        "https://b.example/files.slack.com",
        "https://[broken",
        "",
    ],
)
def test_only_slacks_own_hosts_are_trusted(address):
    assert trusted_url("https://files.slack.com/a", API).host == "files.slack.com"
    with pytest.raises(Rejected):
        trusted_url(address, API)


async def test_a_redirect_is_followed_within_slack_but_not_elsewhere(slack, channel):
    file = slack.workspace.keep("a.txt", b"maple")
    moved = Attachment(f"{slack.url}/redirect", "a.txt")
    slack.redirect_to = URL(slack.workspace.file(file)["url_private"]).path
    assert await channel.download(moved, 99) == b"maple"
    async with FullerSlack() as elsewhere:
        slack.redirect_to = f"{elsewhere.url}/api/auth.test"
        for attachment in (moved, Attachment(slack.redirect_to, "a.txt")):
            with pytest.raises(Rejected, match="Slack's hosts"):
                await channel.download(attachment, 99)
        assert not elsewhere.calls


async def test_a_file_known_only_by_id_is_fetched_up_to_the_limit(slack, channel):
    attachment = Attachment(slack.workspace.keep("a.txt", b"maple"), "a.txt")
    assert await channel.download(attachment, 5) == b"maple"
    with pytest.raises(Rejected, match="larger"):
        await channel.download(attachment, 4)


async def test_the_sign_in_page_is_not_taken_for_the_file(slack, channel):
    url = slack.workspace.file(slack.workspace.keep("a.txt", b"maple"))["url_private"]
    slack.token = "another"
    with pytest.raises(Rejected, match="files:read"):
        await channel.download(Attachment(url, "a.txt", "text/plain"), 99)


async def test_an_upload_that_broke_early_is_known_not_to_have_shown(slack, channel):
    topic = slack.topic()
    slack.faults.inject("lose", method="^upload$")
    with pytest.raises(Unavailable):
        await channel.upload(place(topic), Upload("a.txt", b"maple", "text/plain"), "k")
    assert not slack.messages(topic)
