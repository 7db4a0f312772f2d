"""The online softmax of every attention kernel: a row's weights, one block of keys at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cubelet as cb

# Both are finite, since not every device keeps infinities. A hidden key's weight is exactly zero.
HIDDEN, _LOWEST_PEAK = -1e35, -1e30
# Past this, the highest score takes all the weight. Its product with the scale must then be exact,
# or a fused multiply and add would leave the rounding error as the exponent of that weight.
_HUGE = 2.0**26
_CHAINS = 4


class Softmax(NamedTuple):
    """Of one row so far, in powers of two."""

    peak: Any
    total: Any
    """The sum of this unit's weights, each relative to the peak."""

    @cb.func
    def absorb(
        self, scores: Sequence[Any], width: int, sharers: int = 1
    ) -> tuple[Softmax, list[Any], Any]:
        """The new state, the weights of the scores, and the factor for all earlier weights.
        `sharers` neighbouring units hold different scores of the row."""
        highest = across(cb.maximum, _fold(cb.maximum, scores), sharers)
        scale = 2.0 if abs(highest) > _HUGE else math.log2(math.e) / math.sqrt(width)
        peak = cb.maximum(self.peak, highest * scale)
        weights = [cb.fast_exp2(score * scale - peak) for score in scores]
        fading = cb.fast_exp2(self.peak - peak)
        return Softmax(peak, self.total * fading + _fold(add, weights)), weights, fading

    @cb.func
    def normaliser(self, sharers: int = 1) -> Any:
        """The last factor for the weights: zero for a row that sees no key."""
        total = across(add, self.total, sharers)
        return 0.0 if total == 0 else 1 / total


@cb.func
def no_keys() -> Softmax:
    return Softmax(cb.f32(_LOWEST_PEAK), cb.f32(0))


@cb.func
def merged(parts: Any, column: Any) -> tuple[Softmax, Any]:
    """The state and one weighted sum of a row, from those of several shares of its keys.
    Each row of `parts` holds a share's sums, and then its state."""
    peak, total, value = no_keys().peak, cb.f32(0), cb.f32(0)
    for part in parts:
        peak = cb.maximum(peak, part[-2])
    for part in parts:
        fading = cb.fast_exp2(part[-2] - peak)
        total, value = total + part[-1] * fading, value + part[column] * fading
    return Softmax(peak, total), value


@cb.func
def counted_keys(k: Any, lengths: Any, batch: Any) -> Any:
    if lengths is None:
        return k.shape[2]
    length = cb.index(lengths[batch])
    assert 0 <= length <= k.shape[2], "a length is negative or past the last key"
    return cb.clamp(length, 0, k.shape[2])


@cb.func
def last_visible(query: Any, queries: Any, keys: Any, causal: bool) -> Any:
    """The last key that a query sees. The last query lines up with the last key."""
    return keys - max(queries - query, 1) if causal else keys - 1


@cb.func
def add(a: Any, b: Any) -> Any:
    return a + b


@cb.func
def across(combine: Callable[[Any, Any], Any], value: Any, units: int) -> Any:
    """Combines the values of a power of two of neighbouring units, for each of them."""
    for step in cb.unroll(range(units.bit_length() - 1)):
        value = combine(value, cb.plane_shuffle_xor(value, 1 << step))
    return value


@cb.func
def _fold(combine: Callable[[Any, Any], Any], values: Sequence[Any]) -> Any:
    """In a few chains, so that each step need not wait for the one before."""
    chains = list(values[:_CHAINS])
    for k in cb.unroll(range(_CHAINS, len(values))):
        chains[k % _CHAINS] = combine(chains[k % _CHAINS], values[k])
    result = chains[0]
    for chain in chains[1:]:
        result = combine(result, chain)
    return result
