"""Steps that the tests of the forge tools and of the follow-through share."""

from fakes import talk
from fakes.forges import table
from rig.script import call, marker, say

BUILD = {"GATEWAY_DEFAULT_MODE": "build"}


def running(forge, platform="telegram", *, toml="", env=BUILD, **more):
    """A gateway on `forge`'s repository, which polls as fast as a test can use."""
    settings = table(forge, poll_every="0.1s", checks=[]) + toml
    return talk.running(platform, toml=settings, env=forge.env | env, **more)


async def publish(thread, text="hello\n"):
    """Change the greeting and publish it, from build mode."""
    await thread.ask(
        call("write_file", path="greeting.txt", content=text),
        call("publish", title="Say hello"),
        say(done := marker()),
    )
    await thread.click("Approve")
    await thread.sees(done)


async def polls(stage, forge, count=3):
    """Wait until a fake forge has been polled so often more, and what followed is over."""

    def begun():
        return sum(path.endswith(("/pulls", "/merge_requests")) for _, path, _ in forge.requests)

    goal = begun() + count
    await stage.until(lambda: begun() >= goal, "more polls")
    await stage.idle()


def turns(stage):
    """The inputs that news has given the model, in order."""
    lasts = (request.body["messages"][-1] for request in stage.model.requests)
    texts = (str(last["content"]) for last in lasts if last["role"] == "user")
    return [text for text in texts if "There is news" in text]
