from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from icdt.errors import InputError
from icdt.geometry import Box
from icdt.mural.masks.annotations import Annotations, DetectionQuery
from icdt.mural.masks.classes import MAX_CLASS_COUNT, STANDARD_CLASSES, ClassMap
from icdt.mural.masks.sparse_mask import SparseMask

SHAPE = (40, 40)


def create_mask(*edges):
    box = Box(*edges)
    return SparseMask.from_tiles([(box, np.ones(box.shape, bool))])


def get_class_areas(annotations):
    parts = annotations.class_map.split_mask(annotations.damage_mask)
    return {damage_class.name: mask.area for damage_class, mask in parts.items()}


@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.sampled_from([None, "loss", "crack", "deposit"]),
            st.integers(0, 20),
            st.integers(0, 20),
        ),
        max_size=6,
    )
)
def test_each_pixel_has_the_class_of_its_last_stroke(strokes):
    annotations, expected = Annotations(), np.full(SHAPE, None)
    for name, top, left in strokes:
        mask = create_mask(top, left, top + 15, left + 15)
        annotations = annotations.add_marks(mask, name) if name else annotations.erase_marks(mask)
        expected[top : top + 15, left : left + 15] = name
    actual = np.full(SHAPE, None)
    for damage_class, mask in annotations.class_map.split_mask(annotations.damage_mask).items():
        actual[mask.to_dense_mask(SHAPE)] = damage_class.name
    assert (actual == expected).all()
    assert (annotations.fillable_mask.to_dense_mask(SHAPE) == (expected == "loss")).all()


def test_only_chosen_classes_are_fillable():
    loss, crack = create_mask(0, 0, 5, 5), create_mask(10, 0, 11, 30)
    annotations = Annotations().add_marks(loss).add_marks(crack, "crack")
    assert annotations.fillable_mask == loss
    annotations = annotations.set_class_filled("crack", True)
    assert annotations.fillable_mask == loss | crack
    assert annotations.set_class_filled("loss", False).fillable_mask == crack


def test_grown_margins_inherit_their_class():
    erased = create_mask(0, 0, 20, 20)
    annotations = Annotations().add_marks(erased, "deposit").erase_marks(erased)
    annotations = annotations.add_marks(create_mask(5, 5, 6, 6))
    annotations = annotations.add_marks(create_mask(30, 30, 31, 31), "crack")
    areas = get_class_areas(annotations.grow_marks(2, SHAPE, SparseMask()))
    assert areas.keys() == {"loss", "crack"}
    assert areas["loss"] == areas["crack"] > 1


def test_detection_marks_losses_and_keeps_classified_marks():
    first, second = create_mask(0, 0, 5, 5), create_mask(10, 10, 12, 12)
    annotations = Annotations().add_marks(first | second, "deposit").clear_marks()
    annotations = annotations.apply_detection(DetectionQuery(), first)
    assert get_class_areas(annotations) == {"loss": 25}
    annotations = annotations.classify_marks(first, "flaking")
    annotations = annotations.apply_detection(DetectionQuery(), second)
    assert get_class_areas(annotations) == {"loss": 4, "flaking": 25}


def test_decided_pixels_keep_their_class():
    mask = create_mask(0, 0, 5, 5)
    annotations = replace(Annotations().add_marks(mask, "crack"), damage_mask=SparseMask())
    annotations = annotations.clear_marks().erase_marks(mask)
    assert annotations.class_map.split_mask(mask) == {STANDARD_CLASSES[1]: mask}


def test_class_names_ignore_case_and_whitespace():
    class_map = ClassMap().add_class("  pH   stain ").add_class("PH STAIN").add_class("Crack")
    assert [entry.label for entry in class_map.classes[4:]] == ["Old repair", "pH stain"]
    assert not class_map.find_class("ph stain").is_filled


@pytest.mark.parametrize("name", ["", " ", "x" * 41, "a\0b", "\ud800"], ids=ascii)
def test_invalid_class_names_are_refused(name):
    with pytest.raises(InputError, match="class's name"):
        ClassMap().add_class(name)


def test_class_count_is_limited_and_colours_are_distinct():
    class_map = ClassMap()
    for index in range(MAX_CLASS_COUNT - len(STANDARD_CLASSES)):
        class_map = class_map.add_class(str(index))
    assert len({entry.colour for entry in class_map.classes}) == MAX_CLASS_COUNT
    with pytest.raises(InputError, match="at most 20"):
        class_map.add_class("salt")
