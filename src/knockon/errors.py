"""The error that a user can mend, and the wording of its messages."""

from collections.abc import Iterable


class InputError(ValueError):
    """Bad input or usage. The message names the file, the cause and the remedy."""


class BadContent(InputError):
    """A file that opens, but whose values, gene names or positions cannot be scored."""


def listed(names: Iterable[object], *, most: int = 8) -> str:
    """The first few names for a message, with a count of the rest."""
    quoted = [repr(str(name)[:80]) for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest if quoted else "none"
