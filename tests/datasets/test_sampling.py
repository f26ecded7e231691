import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from decoop.datasets.sampling import draw_base_classes, draw_shots, mix_base_and_new
from decoop.errors import DecoopError


@given(st.lists(st.integers(0, 5), max_size=80), st.integers(1, 20), st.integers(0, 99))
def test_shots_are_distinct_and_as_many_as_there_can_be(labels, shots, seed):
    drawn = draw_shots(labels, shots, seed)
    assert len(set(drawn)) == len(drawn)
    assert Counter(labels[i] for i in drawn) == {label: min(count, shots) for label, count in Counter(labels).items()}
    # Other classes do not change a class's draw, so new classes cannot reach training through it.
    only_first = draw_shots([label if label == 0 else 1 for label in labels], shots, seed)
    assert [i for i in drawn if labels[i] == 0] == [i for i in only_first if labels[i] == 0]


def test_shots_are_the_authors():
    expected = random.Random(3).sample(range(0, 100, 2), 16) + random.Random(3).sample(range(1, 100, 2), 16)
    assert draw_shots([0, 1] * 50, 16, 3) == expected


@given(st.integers(20, 200), st.integers(20, 200), st.integers(1, 9), st.integers(0, 99))
def test_mixing_meets_the_ratio_and_keeps_all_of_one_group(num_base, num_new, tenths, seed):
    kept = mix_base_and_new([0] * num_base + [1] * num_new, 1, tenths / 10, seed)
    base = sum(index < num_base for index in kept)
    assert kept == sorted(set(kept))
    assert abs(base - tenths / 10 * len(kept)) <= 1
    assert base == num_base or len(kept) - base == num_new


def test_mixing_at_the_ends():
    assert mix_base_and_new([0, 1, 0], 1, 1.0, 0) == [0, 2]
    assert mix_base_and_new([0, 1, 0], 1, 0.0, 0) == [1]
    with pytest.raises(DecoopError, match="cannot be met"):
        mix_base_and_new([0, 0], 1, 0.5, 0)


def test_base_classes():
    assert draw_base_classes(47, 0.5, -1) == list(range(24))
    assert len(draw_base_classes(100, 0.14, -1)) == 14
    assert draw_base_classes(10, 0.5, 0) == draw_base_classes(10, 0.5, 0) != draw_base_classes(10, 0.5, 1)
