"""Find one-click examples in a directory. docs/reference.md gives the layouts."""

import logging
from collections import defaultdict
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import NamedTuple

from icdt.damage.detector import load_detector
from icdt.damage.runner import DetectionRunner
from icdt.device import DeviceConfig
from icdt.editing.reference import read_reference
from icdt.editing.source_image import SourceImage
from icdt.editing.temp_files import TempFile
from icdt.editing.view_state import (
    THUMBNAIL_SIDE,
    ImageLayer,
    LayerState,
    StateModel,
    ViewState,
    downscale_image,
)
from icdt.errors import EXPECTED_ERRORS, InputError, describe_error
from icdt.media.image import Mask, Pixels
from icdt.media.io import formats
from icdt.media.io.writer import write_image
from icdt.mural.masks import io
from icdt.progress import run_to_completion
from icdt.settings import DEFAULT_SENSITIVITY, TASKS
from icdt.storage.batch_plan import find_files

MAX_THUMBNAILS = 8
EXCLUDED_DIRECTORIES = {"train", "val", "reference", "damage_masks"}
SIDECAR_SUFFIXES = ("_reference", io.MASK_SUFFIX, "_like", "_unlike", "_guides")
MAX_DESCRIPTION_LENGTH = 240  # characters


class LoadedExample(NamedTuple):
    source: SourceImage
    reference: SourceImage | None
    mask: Mask | None
    guides: Pixels | None


@dataclass(frozen=True)
class Example:
    image_path: Path
    reference_path: Path | None = None
    mask_path: Path | None = None
    positive_labels_path: Path | None = None  # point labels on damage
    negative_labels_path: Path | None = None  # point labels on intact paint
    guides_path: Path | None = None
    description_path: Path | None = None

    @property
    def caption(self) -> str:
        is_intact = self.image_path == self.reference_path
        suffix = f" {self.mask_path.parent.name}" if self.mask_path and is_intact else ""
        return self.image_path.stem.replace("-", " ") + suffix

    @cached_property
    def description(self) -> str:
        """The shortened text of its caption file. If that is unreadable, the logged reason."""
        try:
            text = _read_caption(self.description_path) if self.description_path else ""
        except EXPECTED_ERRORS as error:
            logging.getLogger(__name__).warning("icdt: %s", text := describe_error(error))
        is_too_long = len(text) > MAX_DESCRIPTION_LENGTH
        return text[: MAX_DESCRIPTION_LENGTH - 1] + "…" if is_too_long else text

    def load_files(self, device: DeviceConfig | None = None) -> LoadedExample:
        """With `device`, also load a mural's mask and guides. An invalid sidecar is ignored."""
        source = SourceImage(TempFile(self.image_path))
        reference = damage_mask = guides = None
        with suppress(InputError):
            if self.reference_path:
                reference = read_reference(TempFile(self.reference_path), source.shape)
        if device is None:
            return LoadedExample(source, reference, None, None)
        with suppress(InputError):
            guides = io.read_guides(self.guides_path, source.shape) if self.guides_path else None
        with suppress(InputError):
            if self.mask_path:
                damage_mask = io.read_mask(self.mask_path, source.shape)
            elif self.positive_labels_path:
                runner = DetectionRunner(load_detector(device), DEFAULT_SENSITIVITY)
                labels = [
                    io.read_mask(path, source.shape) if path else None
                    for path in (self.positive_labels_path, self.negative_labels_path)
                ]
                damage_mask = run_to_completion(runner.iter_detect_image(source.image, *labels))[1]
        if damage_mask is not None and self.image_path == self.reference_path:
            # The image is intact, so the masked pixels are erased.
            file, image = TempFile.from_name(f"{self.image_path.stem}.png"), source.image
            write_image(replace(image, pixels=image.pixels * ~damage_mask[..., None]), file.path)
            source = SourceImage(file)
        return LoadedExample(source, reference, damage_mask, guides)


def _read_caption(path: Path) -> str:
    with suppress(UnicodeDecodeError):
        if "\0" not in (text := path.read_text("utf-8-sig")):  # UTF-16 can pass for UTF-8.
            return " ".join(text.split())
    raise InputError(f"{path.name} is not UTF-8 text: save it again with the encoding UTF-8.")


class ExampleState(StateModel):
    caption: str
    thumbnail: LayerState | None
    is_selected: bool


class ExampleList:
    """A tab's first readable examples. The slideshow shows `all_examples`."""

    def __init__(self, directory: Path, task: str) -> None:
        examples = iter(find_examples(directory, task))
        self._thumbnails = dict(islice(_iter_thumbnails(examples), MAX_THUMBNAILS))
        self._examples = list(self._thumbnails)
        self.all_examples = [*self._examples, *examples]
        for example in self.all_examples:
            example.description  # noqa: B018  An unreadable caption is reported before the talk.

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, index: int) -> Example:
        if not 0 <= index < len(self):
            raise InputError("That example is no longer there: reload the page.")
        return self._examples[index]

    def get_state(self, view_state: ViewState, selected: Example | None) -> list[ExampleState]:
        return [
            ExampleState(
                caption=example.caption,
                thumbnail=view_state.add_layer(f"example-{index}", thumbnail),
                is_selected=example == selected,
            )
            for index, (example, thumbnail) in enumerate(self._thumbnails.items())
        ]


def _iter_thumbnails(examples: Iterator[Example]) -> Iterator[tuple[Example, ImageLayer]]:
    for example in examples:
        try:
            overview = SourceImage(TempFile(example.image_path)).overview
            key = example, example.image_path.stat().st_mtime_ns
            yield example, ImageLayer.from_pixels(key, downscale_image(overview, THUMBNAIL_SIDE))
        except EXPECTED_ERRORS as error:
            logging.getLogger(__name__).warning("An example is left out: %s", describe_error(error))


def find_examples(directory: Path, task: str) -> list[Example]:
    """Return the examples of `task`, interleaving those of each subdirectory."""
    if any((directory / name).is_dir() for name in TASKS):
        directory = directory / task
    files = find_files(directory) if directory.is_dir() else []
    images = _index_by_stem(files, formats.IMAGE_SUFFIXES)
    siblings = [path for parent in {file.parent for file in files} for path in parent.iterdir()]
    descriptions = _index_by_stem(siblings, {".txt"})
    groups = defaultdict(list)
    for path in files:
        is_image = path.suffix.lower() in formats.IMAGE_SUFFIXES
        if not (is_image or (task == "underwater" and formats.is_video(path))):
            continue
        if EXCLUDED_DIRECTORIES & set(path.relative_to(directory).parts[:-1]):
            continue
        if (stem := path.stem.casefold()).endswith(SIDECAR_SUFFIXES):
            continue
        sibling_reference = images.get((path.parent.parent / "reference", stem))
        reference, mask, positive_labels, negative_labels, guides = (
            images.get((path.parent, stem + suffix)) for suffix in SIDECAR_SUFFIXES
        )
        image_path = path
        if task == directory.name == "underwater":
            mask = positive_labels = None
        elif sibling_reference and is_image and path.parent.name != "input":
            image_path, mask = sibling_reference, path
        if task == "underwater" and (mask or positive_labels):  # It is a mural.
            continue
        example = Example(
            image_path,
            sibling_reference or reference,
            mask,
            positive_labels,
            negative_labels,
            guides,
            descriptions.get((image_path.parent, stem)),
        )
        groups[path.parent].append(example)
    return [example for example in chain(*zip_longest(*groups.values())) if example]


def _index_by_stem(paths: list[Path], suffixes: Container[str]) -> dict[tuple[Path, str], Path]:
    """The key is the directory and the case-folded stem."""
    return {
        (path.parent, path.stem.casefold()): path
        for path in paths
        if path.suffix.lower() in suffixes
    }
