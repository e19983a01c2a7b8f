"""Fills, constraints and masks, as the content-addressed members of a project."""

import hashlib
import io
import json
import weakref
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import TypeAdapter

from icdt.errors import InputError
from icdt.geometry import Box
from icdt.media.image import RasterImage
from icdt.mural.composite import FillTile
from icdt.mural.evidence.types import EvidenceRecord, PhotoAlignment
from icdt.mural.inpainting.constraints import FillConstraints, SparseArray
from icdt.mural.masks.sparse_mask import SparseMask, Tile
from icdt.mural.patch_match.blending import SourcePatch
from icdt.mural.project.tiles import TiledLayer, encode_png, encode_tiles
from icdt.mural.restoration import Fill, FillProvenance
from icdt.settings import TREATMENTS

MAX_UNPACKED_BYTES = 8 * 2**30
MAX_JSON_BYTES = 256 * 2**20


def check_sizes(name: str, *byte_counts: int, json_byte_count: int = 0) -> None:
    """Saving and loading apply the same limits, so that every saved project loads."""
    if max(byte_counts, default=0) > MAX_UNPACKED_BYTES or json_byte_count > MAX_JSON_BYTES:
        raise InputError(
            f"{name} unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB, "
            f"or of {MAX_JSON_BYTES >> 20} MiB of JSON."
        )


def check_evidence(evidence: EvidenceRecord | None) -> None:
    if isinstance(evidence, PhotoAlignment):
        homography = np.reshape(evidence.homography, (3, 3))
        if not (np.isfinite(homography).all() and np.linalg.det(homography)):
            raise ValueError("a homography is not invertible")


@dataclass(frozen=True)
class ArchiveMember:
    """A PNG in the archive, and the box of the image that it covers."""

    name: str
    box: Box


@dataclass(frozen=True)
class StoredLayer:
    box: Box
    tiles: list[ArchiveMember]


@dataclass(frozen=True)
class StoredTile:
    box: Box
    pixels: str
    mask: str
    spread: str | None


@dataclass(frozen=True)
class StoredFill:
    """Field names are stored keys. `guides`, `source`, `spared` and `evidence_mask` name layers."""

    provenance: FillProvenance
    patches: list[StoredTile]
    treatment: str = "paint"
    guides: str | None = None
    source: str | None = None
    pieces: list[SourcePatch] = field(default_factory=list)
    spared: str | None = None
    spots: int = 0
    found_pixels: int = 0
    detector_sha256: str = ""
    evidence: EvidenceRecord | None = None
    evidence_mask: str | None = None


_LAYER_ADAPTER, _FILL_ADAPTER = TypeAdapter(StoredLayer), TypeAdapter(StoredFill)


class CacheEntry(NamedTuple):
    value: weakref.ref[Any]  # detects that another object has taken its `id`
    name: str
    member_sizes: dict[str, int]  # of its member, and of all that the member refers to


# Maps objects, by `id`, to the members that they were stored as.
MemberCache = dict[int, CacheEntry]


def encode_json(value: object) -> bytes:
    """As ASCII, because a file name or a user's text may contain lone surrogates."""
    return json.dumps(value, default=vars).encode()


# Set operations on masks create new tiles that equal earlier ones.
@lru_cache(maxsize=4096)
def _encode_mask_tile(tile: Tile) -> bytes:
    return encode_png(tile.to_mask()[tile.extent[0].slices])


class ArchiveWriter:
    """Encodes only objects that are not in `cache`, and stores only new members."""

    def __init__(
        self,
        store_member: Callable[[str, bytes], object],
        stored_names: Iterable[str] = (),
        cache: MemberCache | None = None,
    ) -> None:
        self._store_member, self._stored_names = store_member, set(stored_names)
        self._cache = {} if cache is None else cache
        for key in [key for key, entry in self._cache.items() if entry.value() is None]:
            del self._cache[key]
        self.member_sizes: dict[str, int] = {}  # of every member that is in use

    def write_mask(self, sparse_mask: SparseMask) -> str | None:
        def encode_member() -> bytes:
            tiles = {
                tile.extent[0].translate_by(*box[:2]): _encode_mask_tile(tile)
                for box, tile in sparse_mask.tiles.items()
            }
            return self._encode_layer(sparse_mask.box, tiles)

        if not sparse_mask:
            return None
        return self._write_cached(sparse_mask, "layers/{}.json", encode_member)

    def write_fill(self, fill: Fill) -> str:
        def encode_member() -> bytes:
            stored = StoredFill(
                fill.provenance,
                [self._write_tile(tile) for tile in fill.tiles],
                fill.constraints.treatment,
                self._write_layer(fill.constraints.guides),
                self._write_layer(fill.constraints.source),
                list(fill.source_patches),
                self.write_mask(fill.excluded_mask),
                fill.component_count,
                fill.detected_pixel_count,
                fill.detector_sha256,
                fill.evidence,
                self.write_mask(fill.evidence_mask),
            )
            return encode_json(stored)

        return self._write_cached(fill, "fills/{}.json", encode_member)

    def _write_tile(self, tile: FillTile) -> StoredTile:
        def write_array(array: NDArray[Any]) -> str:
            return self._write_cached(array, "images/{}.png", partial(encode_png, array))

        spread = None if tile.std is None else write_array(tile.std)
        return StoredTile(tile.box, write_array(tile.pixels), write_array(tile.mask), spread)

    def _write_layer(self, sparse_array: SparseArray | None) -> str | None:
        if sparse_array is None:
            return None
        return self._write_cached(
            sparse_array,
            "layers/{}.json",
            lambda: self._encode_layer(sparse_array.box, encode_tiles(sparse_array)),
        )

    def _encode_layer(self, box: Box, tiles: dict[Box, bytes]) -> bytes:
        members = [
            ArchiveMember(self._write_member("images/{}.png", tiles[key]), key)
            for key in sorted(tiles)
        ]
        return encode_json(StoredLayer(box, members))

    def _write_cached(self, value: object, pattern: str, encode: Callable[[], bytes]) -> str:
        entry = self._cache.get(key := id(value))
        if not (
            entry and entry.value() is value and entry.member_sizes.keys() <= self._stored_names
        ):
            outer_sizes, self.member_sizes = self.member_sizes, {}
            name = self._write_member(pattern, encode())
            entry = self._cache[key] = CacheEntry(weakref.ref(value), name, self.member_sizes)
            self.member_sizes = outer_sizes
        self.member_sizes |= entry.member_sizes
        return entry.name

    def _write_member(self, pattern: str, data: bytes) -> str:
        name = pattern.format(hashlib.sha256(data).hexdigest()[:32])
        if name not in self._stored_names:
            self._store_member(name, data)
            self._stored_names.add(name)
        self.member_sizes[name] = len(data)
        return name


class ArchiveReader:
    """Only fill tiles stay decoded. They are added to `cache`, for a later `ArchiveWriter`."""

    def __init__(
        self, name: str, read_member: Callable[[str], bytes], image: RasterImage, cache: MemberCache
    ) -> None:
        self._name, self._read_member = name, read_member
        self._image, self._cache = image, cache
        self._byte_counts: Counter[str] = Counter()
        self._fills: dict[str, StoredFill] = {}
        self._array_cache: dict[tuple[str, int], SparseArray] = {}
        self._layer_tiles: dict[tuple[bytes, Box, int], dict[Box, bytes]] = {}
        self._mask_cache: dict[str | None, SparseMask] = {None: SparseMask()}
        self._mask_tiles: dict[ArchiveMember, SparseMask] = {}

    def read_mask(self, name: str | None) -> SparseMask:
        if name is not None and name not in self._mask_cache:
            members = _LAYER_ADAPTER.validate_python(self._read_json(name)).tiles
            parts = [self._read_mask_tile(member).tiles for member in members]
            self._mask_cache[name] = SparseMask({box: part[box] for part in parts for box in part})
        return self._mask_cache[name]

    def read_fill(self, name: str) -> Fill:
        if name not in self._fills:
            self._fills[name] = _FILL_ADAPTER.validate_python(self._read_json(name))
        stored = self._fills[name]
        if not stored.patches or stored.treatment not in TREATMENTS:
            raise ValueError("a fill is empty, or of no known kind")
        check_evidence(stored.evidence)
        for source_patch in stored.pieces:
            self._check_box(source_patch.source)
        guides, source = self._read_layer(stored.guides, 4), self._read_layer(stored.source, 1)
        return Fill(
            tuple(map(self._read_tile, stored.patches)),
            stored.provenance,
            FillConstraints(guides, source, stored.treatment),
            tuple(stored.pieces),
            self.read_mask(stored.spared),
            stored.spots,
            stored.found_pixels,
            stored.detector_sha256,
            evidence=stored.evidence,
            evidence_mask=self.read_mask(stored.evidence_mask),
        )

    def _read_mask_tile(self, member: ArchiveMember) -> SparseMask:
        if member not in self._mask_tiles:
            levels = self._decode_png(self._read_member(member.name), member.box, 1)
            sparse_mask = self._mask_tiles[member] = SparseMask.from_tiles([(member.box, levels)])
            self._count_bytes("tiles", sum(len(tile.packed) for tile in sparse_mask.tiles.values()))
        return self._mask_tiles[member]

    def _read_layer(self, name: str | None, channel_count: int) -> SparseArray | None:
        if name is None:
            return None
        if (name, channel_count) not in self._array_cache:
            stored = _LAYER_ADAPTER.validate_python(self._read_json(name))
            tiles: dict[Box, bytes] = {}
            self._check_box(stored.box)
            for member in stored.tiles:
                tiles |= self._read_layer_tiles(member, channel_count)
            self._array_cache[name, channel_count] = TiledLayer(stored.box, tiles, channel_count)
        return self._array_cache[name, channel_count]

    def _read_layer_tiles(self, member: ArchiveMember, channel_count: int) -> dict[Box, bytes]:
        """A member of version 2 can be as large as the image, and is split."""
        png = self._read_member(member.name)
        key = hashlib.sha256(png).digest(), member.box, channel_count
        if key not in self._layer_tiles:
            values = self._decode_png(png, member.box, channel_count)
            tiles = self._layer_tiles[key] = encode_tiles(SparseArray(member.box, values))
            self._count_bytes("tiles", sum(map(len, tiles.values())))
        return self._layer_tiles[key]

    def _read_tile(self, stored: StoredTile) -> FillTile:
        def read_array(name: str, channel_count: int, is_mask: bool = False) -> NDArray[Any]:
            array = self._decode_png(png := self._read_member(name), stored.box, channel_count)
            array = array > 0 if is_mask else array
            self._count_bytes("patches", array.nbytes)
            self._cache[id(array)] = CacheEntry(weakref.ref(array), name, {name: len(png)})
            return array

        mask, pixels = read_array(stored.mask, 1, is_mask=True), read_array(stored.pixels, 3)
        spread = read_array(stored.spread, 1) if stored.spread else None
        return FillTile(stored.box, mask, pixels, spread)

    def _read_json(self, name: str) -> object:
        self._count_bytes("json", len(data := self._read_member(name)))
        return json.loads(data)

    def _decode_png(self, png: bytes, box: Box, channel_count: int) -> NDArray[Any]:
        self._check_box(box)
        if Image.open(io.BytesIO(png), formats=["PNG"]).size != box.shape[::-1]:
            raise ValueError("a PNG's size differs from its box")
        array = imagecodecs.png_decode(png)
        dtype = self._image.pixels.dtype if channel_count == 3 else np.uint8
        if (np.atleast_3d(array).shape[2], array.dtype) != (channel_count, dtype):
            raise ValueError("a PNG has the wrong depth or channel count")
        return array

    def _check_box(self, box: Box) -> None:
        if box.is_empty or box & Box.from_shape(self._image.shape) != box:
            raise ValueError("a box lies outside the image")

    def _count_bytes(self, category: str, byte_count: int) -> None:
        counts = self._byte_counts
        counts[category] += byte_count
        check_sizes(self._name, counts["patches"], counts["tiles"], json_byte_count=counts["json"])
