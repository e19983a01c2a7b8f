"""Errors that are shown to users."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class InputError(ValueError):
    """An input or option cannot be used. The message is one sentence that says why."""


EXPECTED_ERRORS = (InputError, OSError, MemoryError)


def describe_error(error: BaseException) -> str:
    """Format any of `EXPECTED_ERRORS` as one sentence."""
    if isinstance(error, MemoryError):
        return "There is not enough memory for this picture."
    if isinstance(error, OSError):
        filename_suffix = f" ({error.filename})" if error.filename else ""
        return f"A file could not be read or written: {error.strerror or error}{filename_suffix}."
    return str(error)


def describe_invalid_key(error: ValidationError) -> str:
    key_path, reason = get_invalid_key(error)
    return f"key '{'.'.join(key_path)}': {reason}"


def get_invalid_key(error: ValidationError) -> tuple[list[str], str]:
    """The path of the first invalid key, and the reason."""
    # A mistyped key is also reported as a missing one, which is less informative.
    details = min(error.errors(), key=lambda entry: entry["type"] == "missing")
    reason = details["msg"][0].lower() + details["msg"][1:]
    if details["type"] in ("unexpected_keyword_argument", "extra_forbidden"):
        reason = "there is no such key"
    return [str(part) for part in details["loc"] if part != "[key]"], reason
