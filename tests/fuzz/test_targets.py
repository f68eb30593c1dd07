"""Keeps the targets of `make fuzz` working."""

from random import Random

import pytest

from tests.fuzz.target import judge
from tests.fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_takes_its_seeds_and_survives_a_mutation_of_each(name):
    target = TARGETS[name]
    for seed in target.seeds:
        target.check(seed)
        judge(target, target.mutate(seed, Random(1)))
