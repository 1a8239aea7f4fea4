"""The Discord simulator, with forums, voice chats, roles and missing permissions added."""

import contextlib

from channels.discord import plugin
from gateway.testing import listening
from rig import Discord
from rig import discord_objects as d
from rig.records import Conversation, Refusal

VOICE, FORUM = 2, 15


class Server(Discord):
    def set_roles(self, user, *roles):
        """Their roles from now on, in events and in look-ups."""
        self._guild.roles[user.id] = list(roles)

    def expel(self, user):
        self._guild.left.add(user.id)

    def write(self, user, text, channel=d.GENERAL, *, reply_to=None, **fields):
        """Store a message with any fields, announce it, and return it."""
        guild = self._guild
        message = d.message(channel, d.person(user)) | {"content": text}
        guild.mention(message, {"parse": ["users", "roles"]})
        if reply_to:
            message |= {"type": 19} | guild.reference(guild.history[channel][reply_to])
        guild.announce("MESSAGE_CREATE", guild.store(message | fields))
        return message | fields

    def revise(self, message, text):
        """Edit a message that `write` returned, as its author."""
        stored = self._guild.history[message["channel_id"]][message["id"]]
        stored |= {"content": text, "edited_timestamp": d.now()}
        self._guild.announce("MESSAGE_UPDATE", stored)

    def add_channel(self, channel):
        self._guild.channels[channel["id"]] = channel

    def channel(self, kind):
        channel = d.text_channel(d.snowflake(), "extra") | {"type": kind}
        self._guild.channels[channel["id"]] = channel
        return channel["id"]

    def forum_post(self, user, text):
        forum, post = self.channel(FORUM), d.snowflake()
        self._guild.channels[post] = d.thread(post, forum, d.person(user), {"name": "Post"})
        self.write(user, text, post, id=post)
        return Conversation(forum, post)

    def refuse_threads(self):
        def refuse(*_):
            raise Refusal("Missing Permissions", 403, "benign", 50013)

        self._guild.open_thread = refuse

    def name_of(self, thread):
        return self._guild.channels[thread]["name"]

    def made(self, method):
        return [call for call in self.calls if call.method == method]

    def faulty(self):
        return [str(violation) for violation in self.violations if violation.kind != "benign"]


@contextlib.asynccontextmanager
async def running(server, host=None):
    """A new channel that listens to `server`, and its host."""
    channel = plugin.create(server.env())
    async with listening(channel, host) as host:
        yield channel, host


@contextlib.asynccontextmanager
async def opened(server):
    """A new channel that does not listen, as in a second process."""
    channel = plugin.create(server.env())
    await channel.open()
    try:
        yield channel
    finally:
        await channel.close()
