"""What a gateway may tell the page beyond the chat itself."""

from collections.abc import Mapping
from typing import Annotated, Any, Protocol

from pydantic import AfterValidator, BaseModel, Field

from gateway.chat.port import Conversation

Words = Annotated[str, Field(max_length=200), AfterValidator(str.strip)]


class RunQuery(BaseModel):
    """The Activity view's filters."""

    days: Annotated[int, Field(ge=1, le=3660)] = 7  # today included
    place: Words = ""
    outcome: Words = ""
    words: Words = ""
    after: Words = ""  # the last run of the page before


class Console(Protocol):
    """Without one the page has no Activity view, and a deleted thread only leaves the page."""

    largest_attachment: int  # bytes

    def commands(self) -> Mapping[str, str]:
        """The commands that work in the web chat, and what each does."""

    async def forget(self, where: Conversation) -> None:
        """Remove all that the gateway holds of a conversation."""

    async def overview(self, query: RunQuery) -> dict[str, Any]:
        """The sums by day and by place."""

    async def runs(self, query: RunQuery) -> dict[str, Any]:
        """One page of `runs`, the newest first, and whether there are `more`."""

    async def run(self, id: str) -> dict[str, Any] | None:
        """One run with its `steps`."""
