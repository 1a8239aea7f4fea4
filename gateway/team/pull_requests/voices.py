"""Whose comments count: those of people who may write to the repository, and our own."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from gateway.team.forges.port import Comment, Forge, User

# Invisible on a forge. It tells our comments from those of the person whose token we use.
_SIGNATURE = "\n\n<!-- threadgate:comment -->"


@dataclass
class Voices:
    """Comments, sorted by who wrote them. Each list is in the order that they were given in."""

    heard: list[Comment] = field(default_factory=list)  # by people who may write
    own: list[Comment] = field(default_factory=list)  # by a gateway
    left_out: int = 0  # by bots and by other people


def signed(text: str) -> str:
    """The body to post, by which `sort_voices` will know the comment as ours."""
    return text + _SIGNATURE


def unsigned(comment: Comment) -> str:
    """A comment's text without our signature."""
    return comment.body.rstrip().removesuffix(_SIGNATURE)


async def sort_voices(forge: Forge, comments: Iterable[Comment]) -> Voices:
    """Asks the forge about each author once. A stranger gains nothing by copying the signature."""
    voices, writes = Voices(), dict[User, bool]()
    for comment in comments:
        author, is_signed = comment.author, comment.body.rstrip().endswith(_SIGNATURE)
        if author not in writes:
            writes[author] = await forge.may_write(author)
        if writes[author]:
            (voices.own if is_signed else voices.heard).append(comment)
        elif is_signed and author.login == await forge.account():  # we may be a bot ourselves
            voices.own.append(comment)
        else:
            voices.left_out += 1
    return voices
