"""Warn of regions that a fill's evidence does not cover."""

from collections.abc import Iterable

from icdt.mural.candidates import split_fills
from icdt.mural.evidence.types import PhotoAlignment
from icdt.mural.restoration import Fill


def describe_uncovered_regions(fills: Iterable[Fill], shape: tuple[int, int]) -> list[str]:
    """Return one warning for each region that has a plain fill in place of evidence."""
    return [
        _describe_region(region)
        for fill in fills
        if fill.evidence and fill.evidence_pixel_count < fill.area
        for (region,) in split_fills([fill], shape)
        if region.evidence_pixel_count < region.area
    ]


def _describe_region(region: Fill) -> str:
    evidence, box = region.evidence, region.box
    name = evidence.name if isinstance(evidence, PhotoAlignment) else "The clone"
    subject = "specks" if region.is_speck_group else "loss"
    location = f"the {subject} at x {box.left} to {box.right}, y {box.top} to {box.bottom}"
    if not region.evidence_pixel_count:
        return f"{name} does not cover {location}: the fill there is plain, with no evidence."
    percentage = max(1, 100 * region.evidence_pixel_count // region.area)
    return f"{name} covers {percentage}% of {location}: the rest is plain, with no evidence."
