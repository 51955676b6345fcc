"""Users' row and column labels as short, single-line text."""

from numbers import Number

_MAX_LENGTH = 32


def get_prefix(label: object, noun: str) -> str:
    """`noun` and a space for a numeric label, which would otherwise read as a value."""
    return f"{noun} " if isinstance(label, Number | tuple) else ""


def format_label(label: object, max_length: int = _MAX_LENGTH) -> str:
    """`label` with control characters escaped, in at most `max_length` (at least 3) characters."""
    text = f"({', '.join(map(str, label))})" if isinstance(label, tuple) else str(label)
    text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    if len(text) <= max_length:
        return text
    # Long labels often differ only in their suffix, so the middle is dropped.
    suffix_length = (max_length - 1) // 2
    return f"{text[: max_length - 1 - suffix_length]}…{text[-suffix_length:]}"
