"""The rules that an operator sets for chats. `gateway.toml` is read into these."""

import re
from datetime import timedelta
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from gateway.chat import address

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_SPAN = re.compile(r"(\d+(?:\.\d+)?)([smhd])")


def _duration(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = "".join(value.lower().split())
    if not text or _SPAN.sub("", text):
        raise ValueError(f'{value!r} is no duration; write it like "90s", "15m", "1h" or "7d"')
    return sum(float(number) * _UNITS[unit] for number, unit in _SPAN.findall(text))


def _on_a_channel(entry: str) -> str:
    channel, name = address.channel_of(entry).strip(), address.id_of(entry).strip()
    if not (channel and name):
        raise ValueError(f"{entry!r} must be a channel and an id, like telegram:7 or slack:U123")
    return address.on_channel(channel.lower(), name)


Duration = Annotated[timedelta, BeforeValidator(_duration), Field(gt=timedelta(0))]

# `slack:U1`, `discord:*`, `slack:group:S1` or `discord:role:123`.
Who = Annotated[str, AfterValidator(_on_a_channel)]
# `slack:C1`; where posts are sent, a thread may follow: `telegram:-100123:45`.
Where = Annotated[str, AfterValidator(_on_a_channel)]


class Table(BaseModel):
    """A table of the settings, in which an unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Approvals(Table):
    """How plans and tool calls are decided."""

    quorum: int = Field(default=1, ge=1)
    self_approval: bool = True
    plan_every_request: bool = True
    notify: Where | None = None
    remind_after: Duration | None = None
    expire_after: Duration | None = None

    def overridden_by(self, other: "Approvals | None") -> "Approvals":
        """This policy, with the keys that `other` sets."""
        return self.model_copy(update=other.model_dump(exclude_unset=True)) if other else self


class Place(Table):
    """What differs in one channel or group. A list replaces the general one."""

    allowed_users: tuple[Who, ...] | None = None
    approvers: tuple[Who, ...] | None = None
    mode: str | None = None
    model: str | None = None
    approvals: Approvals | None = None


class ChatLimits(Table):
    """Past one of these, a message gets a quick refusal."""

    message_characters: int = Field(default=100_000, ge=1)
    attachment_bytes: int = Field(default=20 * 2**20, ge=1)
    queue_length: int = Field(default=100, ge=1)
    messages_per_minute: int = Field(default=300, ge=1)
