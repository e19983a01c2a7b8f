"""Seeds of the shipped underwater model."""

from itertools import combinations

import icdt
from tests.support.images import compute_mean_difference, make_reef_image


def test_seed_zero_stays_near_one_step_and_other_seeds_differ_visibly():
    photo = make_reef_image()
    results = [icdt.enhance(photo, steps=8, seed=seed) for seed in range(4)]
    assert compute_mean_difference(results[0], icdt.enhance(photo)) < 2
    assert all(compute_mean_difference(results[0], result) > 6 for result in results[1:])
    assert all(compute_mean_difference(*pair) > 3 for pair in combinations(results, 2))
