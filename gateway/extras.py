"""What to say when an optional part is not installed."""


def missing(extra: str) -> str:
    return f"the {extra} extra is missing; in a clone, run pip install '.[{extra}]'"
