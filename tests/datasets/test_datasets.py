import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from icdt import InputError
from icdt.datasets.pairs import find_pairs
from icdt.datasets.random_masks import MASK_KINDS, generate_random_mask


def create_directories(root, *directories, count=40):
    for directory in directories:
        (root / directory).mkdir(parents=True)
        for name in (".DS_Store", "Thumbs.db", *(f"{number}.jpg" for number in range(count))):
            (root / directory / name).touch()


@pytest.mark.parametrize(
    ("photos", "references", "other"),
    [
        ("LSUI/input", "LSUI/GT", "notes"),
        ("raw-890", "reference-890", "challenging-60"),
        (
            "underwater_imagenet/trainA",
            "underwater_imagenet/trainB",
            "underwater_imagenet/validation",
        ),
    ],
)
def test_published_layouts_are_paired_and_split(tmp_path, photos, references, other):
    create_directories(tmp_path, photos, references, other)
    train, val = (find_pairs(tmp_path, split) for split in ("train", "val"))
    assert 0 < len(val) < len(train)
    assert sorted(train + val) == sorted(
        (tmp_path / photos / f"{number}.jpg", tmp_path / references / f"{number}.jpg")
        for number in range(40)
    )


def test_euvp_training_excludes_test_and_unpaired_images(tmp_path):
    for part in ("Paired/underwater_dark", "Paired/underwater_scenes", "Unpaired"):
        create_directories(tmp_path, f"{part}/trainA", f"{part}/trainB")
    create_directories(tmp_path, "test_samples/Inp", "test_samples/GTr", count=3)
    pairs = find_pairs(tmp_path, "train") + find_pairs(tmp_path, "val")
    assert [pair.photo.parents[2].name for pair in pairs] == ["Paired"] * 80
    assert [pair.reference.parent.name for pair in find_pairs(tmp_path, "test")] == ["GTr"] * 3


def test_ambiguous_reference_error_names_the_photo(tmp_path):
    with pytest.raises(InputError, match="no paired folders"):
        find_pairs(tmp_path, "train")
    create_directories(tmp_path, "input", "GT", count=2)
    (tmp_path / "GT/1.jpg").rename(tmp_path / "GT/1.png")
    assert len(find_pairs(tmp_path, "test")) == 2
    (tmp_path / "GT/1.tif").touch()
    with pytest.raises(InputError, match=r"several pictures to go with 1\.jpg"):
        find_pairs(tmp_path, "train")


@given(st.sampled_from(MASK_KINDS), st.sampled_from([16, 32, 64, 128]), st.integers(0, 1000))
def test_random_mask_coverage_is_bounded(kind, size, seed):
    mask = generate_random_mask(kind, size, 0.25, [], np.random.default_rng(seed))
    assert mask.shape == (size, size)
    assert 0.05 < mask.mean() < 0.9
