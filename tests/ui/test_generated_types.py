"""The page's committed types match the tabs' state models and command tables."""

from tests.support.generate_types import TYPES_PATH, generate_types


def test_committed_types_are_up_to_date():
    assert TYPES_PATH.read_text() == generate_types(), "run python -m tests.support.generate_types"
