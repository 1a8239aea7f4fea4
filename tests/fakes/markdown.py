"""Markdown as unruly as a model's, for the tests of each platform's dialect."""

import re

from hypothesis import settings
from hypothesis import strategies as st

seeded = settings(derandomize=True, deadline=None, max_examples=100)

MENTIONS = "@everyone @here <!channel> <!subteam^S1> <@U1> <@1> <@&2> @ana"
LOOKALIKES = ["List<String>", "a < b & c", "snake_case", "__init__.py", "**a _b `c [d](", "a\\b"]
BULKY = {
    "emoji": "🚀" * 6000,
    "headings": "# a\nb\n" * 120,
    "styles": "**a** " * 400,
    "escapes": "<*_&lt;" * 1800,
    "mentions": f"{MENTIONS}\n" * 200,
    "rows": "| a | b |\n|-|-|\n" + "| 1 | 2 |\n" * 500,
    "columns": "|a" * 30 + "|\n" + "|-" * 30 + "|\n" + ("|b" * 30 + "|\n") * 20,
    "fences": "```\n<!here>\n```\na\n" * 80,
}

_PARTS = [
    *MENTIONS.split(),
    *["\n", "\n\n", " ", " ", "\n```\n", "\n````\n", "\n- ", "\n   - ", "\n> ", "\n# ", "\n---\n"],
    *["`", "``", "**", "*", "_", "~~", "|", "\n|-|-|\n", "\n| ", "\n    ", "\\", "[", "]", "!"],
    *["](https://a.bc/)", "](tg://user?id=1)", "https://a.bc/", "🚀", "&lt;", "<", ">", "&#64;"],
    *[None] * 20,
]
documents = st.lists(st.sampled_from(_PARTS), min_size=5, max_size=80).map(
    lambda parts: "".join(part or chr(0x4E00 + n) for n, part in enumerate(parts))
)
commands = st.lists(st.sampled_from([part or "x" for part in _PARTS]), max_size=12).map(
    lambda parts: f"a{''.join(parts)}z"
)


def letters(text):
    """The numbered characters that `documents` scatters through its markup."""
    return set(re.findall("[\u4e00-\u5fff]", text))


def seen(text):
    return text.replace("\u200b", "")
