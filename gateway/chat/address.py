"""Builds and parses the strings that name places, conversations and people.

A place is `channel:room`, a person is `channel:id` and a conversation's key is `place:thread`.
Any of a platform's ids may hold colons. Rooms and people keep theirs, so that an operator writes
them as the platform shows them. A thread's are escaped, so a key's last colon ends its place.
"""

import re

_TO_ESCAPE = re.compile(":|%(?=3A|25)")
_ESCAPED = re.compile("%(3A|25)")
_HOST = re.compile(r"[.@][A-Za-z]")


def on_channel(channel: str, id: str) -> str:
    """A room, a person or a group as settings name it: `slack:C123`."""
    return f"{channel}:{id}"


def key(channel: str, room: str, thread: str) -> str:
    """The key that a conversation is stored under."""
    escaped = _TO_ESCAPE.sub(lambda found: f"%{ord(found[0]):02X}", thread)
    return f"{channel}:{room}:{escaped}"


def channel_of(address: str) -> str:
    """The channel of a place, a person or a conversation."""
    return address.partition(":")[0]


def id_of(address: str) -> str:
    """The platform's own id of a place or a person."""
    return address.partition(":")[2]


def place_of(key: str | None) -> str:
    """The place of a conversation's key, which is also the scope of its session."""
    return (key or "").rpartition(":")[0]


def split(key: str) -> tuple[str, str, str]:
    """The channel, room and thread of a conversation's key."""
    place, _, escaped = key.rpartition(":")
    thread = _ESCAPED.sub(lambda found: chr(int(found[1], 16)), escaped)
    return channel_of(place), id_of(place), thread


def destination(setting: str, beside: str) -> tuple[str, str, str]:
    """The channel, room and thread of a setting that names a place, with or without a thread.

    Colons alone do not say where the room ends. A final colon settles it. Otherwise the room has as
    many parts as that of the place `beside`, if the channel is the same. Failing that, it has one
    part, or ends with the one that holds a host name, as on Matrix and Teams.
    """
    if setting.endswith(":"):
        return split(setting)
    channel, *parts = setting.split(":")
    if channel == channel_of(beside):
        size = beside.count(":")
    else:
        size = next((n for n, part in enumerate(parts, 1) if _HOST.search(part)), 1)
    return split(f"{channel}:{':'.join(parts[:size])}:{'%3A'.join(parts[size:])}")
