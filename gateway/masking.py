"""Keeps known secrets out of logs, chats, prompts and tool results.

The list is process-wide on purpose: a secret is a secret wherever it turns up.
"""

import re
from collections.abc import Mapping

MASK = "[secret]"
_SHORTEST = 6  # anything shorter would also match ordinary words
# What people put where a key or password is required but not checked. Masking these would garble
# ordinary replies, and they guard nothing.
_PLACEHOLDERS = re.compile(
    r"ollama|lm-?studio|llama\.?cpp|not-needed|unused|anything|placeholder|example|changeme"
    r"|password|secret|postgres|gateway|threadgate",
    re.IGNORECASE,
)

_CREDENTIAL_NAME = re.compile("auth|cookie|key|password|secret|token", re.IGNORECASE)
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")

_secrets: list[str] = []


def keep_secret(value: str | None) -> None:
    """From now on, hide `value` wherever this process would show, store or send it.

    Values under six characters and common placeholders, such as "password", are not hidden.
    """
    if not value or len(value) < _SHORTEST or _PLACEHOLDERS.fullmatch(value):
        return
    if value not in _secrets:
        # Longest first, so that a secret that contains another is hidden whole.
        _secrets[:] = sorted([*_secrets, value], key=len, reverse=True)


def keep_credentials(env: Mapping[str, str], headers: Mapping[str, str]) -> None:
    """Hide each value whose name suggests a credential, also without a scheme such as "Bearer"."""
    for name, value in (*env.items(), *headers.items()):
        if _CREDENTIAL_NAME.search(name):
            keep_secret(value.removeprefix("Bearer "))
            if name in headers:
                keep_secret(value.rpartition(" ")[2])


def mask(text: str) -> str:
    """Text with every known secret replaced."""
    for secret in _secrets:
        text = text.replace(secret, MASK)
    return text


def storable(text: str) -> str:
    """Text without known secrets, and without what UTF-8 or a database cannot hold."""
    return _UNSTORABLE.sub("\ufffd", mask(text))


def split_at_secrets(data: bytes) -> list[bytes]:
    """Every second piece is a secret."""
    secrets = b"|".join(re.escape(secret.encode(errors="replace")) for secret in _secrets)
    return re.split(b"(%b)" % secrets, data) if secrets else [data]


def mask_unfinished(text: str) -> str:
    """`mask` for text that is still arriving: an end that may become a secret is held back."""
    text = mask(text)
    held = (
        size
        for secret in _secrets
        for size in range(min(len(secret), len(text)), 2, -1)
        if text.endswith(secret[:size])
    )
    return text[: len(text) - max(held, default=0)]
