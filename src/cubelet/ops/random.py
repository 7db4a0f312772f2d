"""Counter-based random numbers: element `i` of a stream depends only on the seed and on `i`.

The bits are those of Philox4x32-10 (Salmon et al., 2011), whose key is the seed. Block `b` has the
counter `b`, and makes four numbers, or two in f64.
"""

from __future__ import annotations

import functools
import math
import operator
import os
from collections.abc import Callable, Sequence
from typing import Any

import cubelet as cb
from cubelet.frontend.context import active
from cubelet.lang.maths.coefficients import LOG
from cubelet.ops.plans import viewer
from cubelet.ops.teams import is_cpu
from cubelet.runtime.creation import DeviceLike
from cubelet.runtime.strides import as_shape, dense_strides
from cubelet.runtime.tensor import element_type

_ROUNDS = 10
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_SIGNIFICANT_BITS: dict[cb.DType, int] = {cb.bf16: 8, cb.f16: 11, cb.f32: 24, cb.f64: 53}
# sin(pi / 2 * t) / t and cos(pi / 2 * t) in t * t, within 5e-8: Chebyshev's interpolants on [0, 1].
_SINE = (1.57079632, -0.64596376, 0.0796899183, -0.00467414384, 0.000151671704)
_COSINE = (0.999999953, -1.2336982, 0.253650674, -0.0208105152, 0.000858134467)
_LOGARITHM = tuple(-2 * coefficient for coefficient in (1, *LOG[cb.f32]))
_BITS_OF_ROOT_HALF = 0x3F3504F3
# A unit of a GPU works out the keys of the rounds once for this many blocks.
_BLOCKS_OF_A_UNIT, _FEWEST_UNITS = 8, 1 << 18

Draw = Callable[[Sequence[Any], cb.DType], list[Any]]


@cb.func
def uniform(shape: Any, seed: Any = None, dtype: Any = cb.f32, device: DeviceLike = None) -> Any:
    """A tensor of floats that are uniform in [0, 1), with the same bits on every device.

    In a kernel, `uniform(i, seed)` is element `i` of that tensor in C order.
    """
    if _is_in_kernel():
        return _element(_uniform_block, shape, seed, dtype)
    return _tensor(_uniform_block, shape, seed, dtype, device)


@cb.func
def normal(shape: Any, seed: Any = None, dtype: Any = cb.f32, device: DeviceLike = None) -> Any:
    """A tensor of standard normal floats, which devices agree on up to rounding.

    In a kernel, `normal(i, seed)` is element `i` of that tensor in C order.
    """
    if _is_in_kernel():
        return _element(_normal_block, shape, seed, dtype)
    return _tensor(_normal_block, shape, seed, dtype, device)


def _is_in_kernel() -> bool:
    return active.get() is not None


@cb.func
def philox(counter: Sequence[Any], key: Sequence[Any]) -> tuple[Any, Any, Any, Any]:
    """Four random u32s for a counter of four u32s and a key of two."""
    a, b, c, d = [cb.u32(word) for word in counter]
    for turn in cb.unroll(range(_ROUNDS)):
        keys = [cb.u32(k) + turn * step % 2**32 for k, step in zip(key, _KEY_STEPS, strict=True)]
        high, low = _product(a, _MULTIPLIERS[0])
        other_high, other_low = _product(c, _MULTIPLIERS[1])
        a, b, c, d = other_high ^ b ^ keys[0], other_low, high ^ d ^ keys[1], low
    return a, b, c, d


@cb.func
def _product(word: Any, multiplier: int) -> tuple[Any, Any]:
    if cb.target().language == "wgsl" and cb.u64 in cb.target().dtypes:
        return _halves(cb.u64(word) * multiplier)[::-1]  # One product, where `mul_hi` makes two.
    return cb.mul_hi(word, cb.u32(multiplier)), word * multiplier


@cb.func
def _halves(number: Any) -> tuple[Any, Any]:
    return cb.u32(number), cb.u32(number >> 32)


@cb.func
def _uniform_block(words: Sequence[Any], dtype: cb.DType) -> list[Any]:
    """Multiples of the type's last place below one."""
    bits = _SIGNIFICANT_BITS[dtype]
    if dtype is not cb.f64:
        return [cb.f32(cb.i32(word >> 32 - bits)) * 2.0**-bits for word in words]
    pairs = (words[:2], words[2:])
    return [cb.f64(high) * 2.0**-32 + cb.f64(low >> 64 - bits) * 2.0**-bits for high, low in pairs]


@cb.func
def _normal_block(words: Sequence[Any], dtype: cb.DType) -> list[Any]:
    """By the method of Box and Muller."""
    if dtype is not cb.f64:
        return [*_normal_pair(*words[:2]), *_normal_pair(*words[2:])]
    size, turns = _uniform_block(words, dtype)
    radius = cb.sqrt(-2 * cb.log(1 - size))
    return [radius * cb.cos(math.tau * turns), radius * cb.sin(math.tau * turns)]


@cb.func
def _normal_pair(size: Any, direction: Any) -> tuple[Any, Any]:
    """The lowest bit of `direction` chooses a half of the circle, and the rest the angle from its
    middle, so that no argument needs reducing. The radius reaches 6.7."""
    square, angle = _squared_radius(cb.f32(size | 1)), cb.f32(cb.i32(direction)) * 2.0**-31
    radius = cb.bitcast(cb.bitcast(square * cb.rsqrt(square), cb.u32) + (direction << 31), cb.f32)
    cosine, sine = _polynomial(angle * angle, _COSINE), angle * _polynomial(angle * angle, _SINE)
    return radius * cosine, radius * sine


@cb.func
def _squared_radius(word: Any) -> Any:
    """`-2 * log(word / 2**32)`, without the special cases of `cb.log`, which cost as much again."""
    bits = cb.bitcast(word, cb.i32) - _BITS_OF_ROOT_HALF - (32 << 23)
    excess = cb.bitcast((bits & 0x7FFFFF) + _BITS_OF_ROOT_HALF, cb.f32) - 1
    above_zero = cb.f32(bits >> 23) * (-2 * math.log(2)) + 1e-30
    return excess * _polynomial(excess, _LOGARITHM) + above_zero


@cb.func
def _polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _float_type(dtype: Any) -> cb.DType:
    element = element_type(dtype)
    if not element.is_float:
        raise TypeError(f"random numbers are floats, not {element}")
    return element


def _block_length(dtype: cb.DType) -> int:
    return 2 if dtype is cb.f64 else 4


@cb.func
def _element(draw: Draw, index: Any, seed: Any, dtype: Any) -> Any:
    if seed is None:
        raise TypeError("in a kernel, a random number needs a seed")
    element = _float_type(dtype)
    block, place = divmod(index, _block_length(element))
    value, *others = draw(philox((*_halves(block), 0, 0), _halves(seed)), element)
    for k, other in enumerate(others, 1):
        value = cb.select(place == k, other, value)
    return element(value)


@functools.cache
def _fill_kernel(draw: Draw, is_once: bool) -> cb.Kernel:
    @cb.kernel
    def fill_with_random(out: cb.Tensor, low: cb.u32, high: cb.u32, units: int) -> None:
        blocks, first = out.vectorized(_block_length(out.dtype)), cb.ABSOLUTE_POS
        for block in (first,) if is_once else range(first, len(blocks), max(units, 1)):
            words = philox((*_halves(block), 0, 0), (low, high))
            blocks[block] = cb.vec(*draw(words, out.dtype))

    return fill_with_random


def _tensor(draw: Draw, shape: Any, seed: Any, dtype: Any, device: DeviceLike) -> cb.Tensor:
    seed = int.from_bytes(os.urandom(8)) if seed is None else operator.index(seed)
    if not 0 <= seed < 2**64:
        raise ValueError(f"a seed is from 0 to 2**64 - 1, not {seed}")
    lengths, element = as_shape(shape), _float_type(dtype)
    blocks = cb.cdiv(math.prod(lengths), _block_length(element))
    line = cb.empty(blocks * _block_length(element), element, device)  # Whole blocks.
    is_once = blocks < _BLOCKS_OF_A_UNIT * _FEWEST_UNITS or is_cpu(line.device)
    units = blocks if is_once else cb.cdiv(blocks, _BLOCKS_OF_A_UNIT * 256) * 256
    _fill_kernel(draw, is_once).over(units)(line, seed & 0xFFFFFFFF, seed >> 32, units)
    return viewer(line.form, lengths, dense_strides(lengths))(line)
