"""How a wrong setting is reported."""

import difflib
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

_FORMS = {
    "bool_parsing": "must be true or false",
    "bool_type": "must be true or false",
    "int_parsing": "must be a whole number, in digits only",
    "int_from_float": "must be a whole number",
    "string_type": "must be text in quotes",
    "list_type": 'must be a list, like ["one", "two"]',
    "tuple_type": 'must be a list, like ["one", "two"]',
    "dict_type": "must be a table",
    "model_type": "must be a table",
}


class SettingsError(Exception):
    """One line that names the setting and its right form. It is shown with no traceback."""


def complaint(error: "ErrorDetails") -> str:
    """What pydantic found, in an operator's words."""
    text = error["msg"].removeprefix("Value error, ").replace("Input should", "must")
    return _FORMS.get(error["type"], text)


def suggestion(word: str, known: Iterable[str]) -> str:
    """The nearest known word, or all of them if none is near."""
    spellings = {name.lower(): name for name in known}
    if near := difflib.get_close_matches(word.lower(), spellings, n=1):
        return f"did you mean {spellings[near[0]]}?"
    return f"use one of {', '.join(spellings.values())}"


def read_text(path: Path) -> str:
    """The text of a settings file, with or without a byte order mark."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise SettingsError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise SettingsError(f"{path} cannot be read: {error.strerror}") from None
