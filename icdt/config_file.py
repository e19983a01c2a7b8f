"""Read a JSON or TOML configuration file, with errors that name the line and the key."""

import json
import re
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from icdt.errors import InputError, get_invalid_key

KEY_MARKER = "icdt-key-marker"


def read_config_file(path: Path) -> dict[str, Any]:
    """A file that is not named `*.json` is TOML."""
    try:
        values = _parse_text(path, _read_text(path))
    except UnicodeDecodeError as error:
        line_number = error.object[: error.start].count(b"\n") + 1
        raise InputError(f"{path}, line {line_number}: the text is not UTF-8.") from error
    except (json.JSONDecodeError, tomllib.TOMLDecodeError) as error:
        raise InputError(
            f"{path}, line {error.lineno}, column {error.colno}: syntax error ({error.msg})."
        ) from error
    except (RecursionError, ValueError) as error:  # The parsers limit nesting and digits.
        raise InputError(f"{path} cannot be parsed: {error}.") from error
    if not isinstance(values, dict):
        raise InputError(f"{path} must hold a JSON object, not {type(values).__name__}.")
    return values


def create_key_error(path: Path, key_path: Sequence[str], reason: str) -> InputError:
    """The line is omitted for a key that is not in the file: a missing or an inherited one."""
    line_number = _find_key_line(path, key_path) if path.is_file() else None
    location = f"{path}, line {line_number}" if line_number else path
    return InputError(f"{location}, key '{'.'.join(key_path)}': {reason}.")


@contextmanager
def locate_validation_error(path: Path, *table_path: str) -> Iterator[None]:
    """Convert a `ValidationError` in the table at `table_path` to an `InputError`."""
    try:
        yield
    except ValidationError as error:
        key_path, reason = get_invalid_key(error)
        raise create_key_error(path, (*table_path, *key_path), reason) from error


def _read_text(path: Path) -> str:
    return path.read_text(encoding=json.detect_encoding(path.read_bytes()))


def _parse_text(path: Path, text: str) -> Any:
    return json.loads(text) if path.suffix == ".json" else tomllib.loads(text)


def _find_key_line(path: Path, key_path: Sequence[str]) -> int | None:
    """The line of the key or, for a list item or a missing key, of its nearest parent.

    Neither parser reports positions. Renaming each occurrence of the name and parsing again
    distinguishes the key from comments, values and equal names in other tables.
    """
    text = _read_text(path)
    for depth in reversed(range(len(key_path))):
        for match in re.finditer(re.escape(key_path[depth]), text):
            with suppress(LookupError, TypeError, ValueError):
                values = _parse_text(path, text[: match.start()] + KEY_MARKER + text[match.end() :])
                reduce(getitem, (*key_path[:depth], KEY_MARKER), values)
                return text.count("\n", 0, match.start()) + 1
    return None
