"""The secrets that a set-up is given, in each spelling that a package manager might store."""

import re
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import quote, unquote

from gateway.masking import keep_secret

_LOGIN = re.compile(r"://([^\s/@:'\"]*)(?::([^\s/'\"]*))?@")
_USER_NAME = re.compile(r".*(USER|USERNAME|LOGIN)", re.IGNORECASE)
_SHORTEST = 8  # anything shorter turns up in innocent files


def credentials(command: str, names: Iterable[str], env: Mapping[str, str]) -> list[bytes]:
    """Those in the command's URLs and in the named variables, the longest first.

    They are masked from now on, like every other secret.
    """
    variables = {name: env[name] for name in names if name in env}
    users = [value for name, value in variables.items() if _USER_NAME.fullmatch(name)]
    found: set[str] = set()
    for text in (command, *variables.values()):
        for user, password in _LOGIN.findall(text):
            if "$" not in password:  # a password with a $ names a variable
                found.update(_spellings(unquote(password or user), [unquote(user)]))
                found.add(password if len(password) >= _SHORTEST else f"{user}:{password}")
    for value in variables.values():
        if value not in users and "://" not in value:
            found.update(_spellings(value, users + [user for user, _ in _LOGIN.findall(command)]))
    secrets = sorted((one for one in found if len(one) >= _SHORTEST), key=len, reverse=True)
    for secret in secrets:
        keep_secret(secret)
    return [secret.encode(errors="surrogateescape") for secret in secrets]


def _spellings(secret: str, users: list[str]) -> Iterator[str]:
    raw = secret.encode(errors="surrogateescape")
    yield from (secret, quote(raw, safe=""), b64encode(raw).decode())
    for user in users:
        yield b64encode(f"{user}:".encode() + raw).decode()
