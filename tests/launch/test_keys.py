import collections
import dataclasses
import functools
import itertools
import math
import threading
from fractions import Fraction

import numpy as np
import pytest

import cubelet as cb
from cubelet.launch.keys import is_frozen, key_of


@dataclasses.dataclass
class Box:
    item: object


def closure(value):
    return lambda: value


def distinct_values():
    numbers = [1, 1.0, True, 0.0, -0.0, math.nan, np.float32(1), np.int32(1), 1j, Fraction(1)]
    wrappers = [
        lambda value: value,
        lambda value: (value,),
        lambda value: [value],
        lambda value: {"key": value},
        lambda value: frozenset([value]),
        lambda value: collections.deque([value]),
        lambda value: cb.func(closure(value)),
        Box,
        closure,
    ]
    arrays = [np.zeros(2, np.float32), np.zeros(2, np.int32), np.zeros((1, 2), np.int32)]
    return [wrap(number) for wrap in wrappers for number in numbers] + arrays


def test_keys_are_equal_exactly_for_the_same_values():
    keys = list(map(key_of, distinct_values()))
    assert len(set(keys)) == len(keys)
    assert keys == list(map(key_of, distinct_values()))


class Settings:
    def method(self):
        pass


@pytest.mark.parametrize(
    ("value", "change"),
    [
        ([[1]], lambda value: value[0].append(2)),
        (np.zeros(2), lambda value: value.fill(1)),
        (bytearray(1), lambda value: value.append(1)),
        (Settings(), lambda value: setattr(value, "size", 2)),
        (Settings().method, lambda value: setattr(value.__self__, "size", 2)),
        (functools.partial(max, [1]), lambda value: value.args[0].clear()),
        (closure([1]), lambda value: value().clear()),
    ],
)
def test_a_change_in_place_changes_the_key(value, change):
    before = key_of(value)
    assert key_of(value) == before and not is_frozen(value)
    change(value)
    assert key_of(value) != before


def test_cycles_and_opaque_objects():
    loop = [threading.Lock(), (n for n in itertools.count())]
    loop.append(loop)
    assert hash(key_of(loop)) == hash(key_of(loop))
    assert key_of(object()) != key_of(object())
