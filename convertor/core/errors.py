"""The one exception that bad input raises."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class ConvertorError(Exception):
    """Bad or unsupported input. `message` says where and what, `hint` what to do next."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\nhint: {self.hint}" if self.hint else self.message


class NotAModelError(ConvertorError):
    """The file is intact, but is not a model. A folder conversion skips it."""


def unexpected(error: Exception) -> ConvertorError:
    """Turn an unexpected exception into an error message for the user."""
    if isinstance(error, MemoryError):
        return ConvertorError("there is not enough memory for this model")
    if isinstance(error, OSError) and error.filename:
        return ConvertorError(f"{error.filename}: {error.strerror}")
    return ConvertorError(
        f"{type(error).__name__}: {error}", "this is a bug in convertor or in a plugin; -v shows where"
    )


@contextmanager
def about(subject: object) -> Iterator[None]:
    """Put the subject, such as a file, in front of the message of any `ConvertorError`."""
    try:
        yield
    except ConvertorError as error:
        error.message = f"{subject}: {error.message}"
        raise


def listing(items: Iterable[str], limit: int = 8) -> str:
    """Join the first few items, and count the rest."""
    items = list(items)
    rest = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + rest


def suggestion(typed: str, known: Iterable[str], most: int = 3) -> str | None:
    """A hint that offers the known names nearest to a mistyped one."""
    from difflib import get_close_matches

    spellings: dict[str, list[str]] = {}
    for name in dict.fromkeys(known):
        spellings.setdefault(name.casefold(), []).append(name)
    near = [name for match in get_close_matches(typed.casefold(), spellings, most) for name in spellings[match]]
    return f"did you mean {' or '.join(map(repr, near))}?" if near else None


def require(condition: object, message: str, hint: str | None = None) -> None:
    if not condition:
        raise ConvertorError(message, hint)
