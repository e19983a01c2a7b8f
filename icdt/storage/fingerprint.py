"""A checksum of all the inputs and settings that determine a result."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from pathlib import Path

import numpy as np

from icdt.errors import InputError


@dataclass(frozen=True)
class ModelIdentity:
    """The JSON values that identify a model in a checksum."""

    recorded: Sequence[object]  # A new result gets one manifest entry for each.
    superseded: Sequence[object] = ()  # An existing result of one of these is also up to date.


class InputFingerprint:
    """`inputs` holds JSON values, paths and one `ModelIdentity`, under `serialisation`'s keys.

    A `Path` is identified by its content. Any other type raises `TypeError`.
    """

    def __init__(self, inputs: list[object]) -> None:
        self.files: list[Path] = []
        self._model = ModelIdentity([None])
        self._inputs = self._normalise_value(inputs)

    def _normalise_value(self, value: object) -> object:
        match value:
            case None | str():
                return value
            case Real() | np.bool_():
                return float(value) + 0.0  # 1 is 1.0, and -0.0 is 0.0
            case Path():
                self.files.append(value)
                return {"file": len(self.files)}
            case list() | tuple():
                return [self._normalise_value(item) for item in value]
            case dict():
                return {key: self._normalise_value(item) for key, item in value.items()}
            case ModelIdentity():
                self._model = value
                return value
        raise TypeError(f"inputs has a value of the unsupported type {type(value).__name__}.")

    def get_recorded_checksums(self) -> list[str]:
        return [*map(self._compute_checksum, self._model.recorded)]

    def get_accepted_checksums(self) -> set[str]:
        return {*map(self._compute_checksum, [*self._model.recorded, *self._model.superseded])}

    def _compute_checksum(self, model: object) -> str:
        settings = json.dumps(self._inputs, sort_keys=True, default=lambda _: model)
        return hashlib.sha256((settings + self._file_checksums).encode()).hexdigest()

    @cached_property
    def _file_checksums(self) -> str:
        """Computed lazily, so that an invalid file is rejected before it is hashed."""
        return "".join(map(hash_file, self.files))


def hash_file(path: Path) -> str:
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a file.")
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
