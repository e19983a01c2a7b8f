"""A fingerprint lists its keys explicitly, so these tests detect a field that it omits."""

from copy import copy
from dataclasses import fields, is_dataclass, replace

import pytest

from icdt.engine import load_engine
from icdt.settings import NormalisedPoint, StyleOptions
from icdt.storage.fingerprint import InputFingerprint
from icdt.storage.serialisation import build_enhancement_fingerprint
from icdt.underwater.enhancer import EnhancementOptions, UnderwaterEnhancer
from tests.support.paths import STORED_DIRECTORY

SOURCE = STORED_DIRECTORY / "receipts-v1/input/a.png"


def generate_variants(value):
    """Yield copies of `value` that each differ in one field, at any depth."""
    if is_dataclass(value):
        for field in fields(value):
            for changed in generate_variants(getattr(value, field.name)):
                variant = copy(value)
                object.__setattr__(variant, field.name, changed)
                yield variant
    elif hasattr(value, "with_sampler"):
        yield value.with_sampler("ddim")
        for config in generate_variants(value.config):
            if config.network == value.config.network:
                variant = copy(value)
                variant.config = config
                yield variant
    elif isinstance(value, bool):
        yield not value
    else:
        yield value + 1 if isinstance(value, int | float) else "changed"


def test_every_enhancement_option_is_part_of_the_fingerprint():
    engine = load_engine("underwater", "cpu", STORED_DIRECTORY / "checkpoint-v2-icdt")
    options = EnhancementOptions(steps=1, grey=NormalisedPoint(0, 0))
    variants = [v for v in generate_variants(options) if v.sampler is v.reference is None]
    variants.append(replace(options, reference=SOURCE))
    enhancers = [UnderwaterEnhancer(engine, variant) for variant in [options, *variants]]
    enhancers += [UnderwaterEnhancer(variant, options) for variant in generate_variants(engine)]
    enhancers.append(UnderwaterEnhancer(engine, replace(options, sampler="dpm-solver")))
    fingerprints = [build_enhancement_fingerprint(enhancer, SOURCE) for enhancer in enhancers]
    checksums = {fingerprint.get_recorded_checksums()[0] for fingerprint in fingerprints}
    assert len(checksums) == len(enhancers) >= 25


def test_dataclass_is_never_hashed_by_its_field_names():
    with pytest.raises(TypeError, match="Style"):
        InputFingerprint([StyleOptions()])
