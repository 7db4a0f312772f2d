"""Code that an optimising driver may mistake for something else."""

import numpy as np
import pytest

import cubelet as cb
from tests.conformance.support import run


@cb.kernel
def sign_masks(x, out, sign: cb.Comptime[int]):
    i = cb.UNIT_POS
    bits = cb.bitcast(x[i], out.dtype)
    out[0, i], out[1, i], out[2, i] = bits & (sign - 1), bits | sign, bits ^ sign


@pytest.mark.parametrize(("real", "word"), [(cb.f32, cb.u32), (cb.f64, cb.u64)])
def test_masking_the_sign_keeps_every_other_bit(device, real, word):
    sign = 1 << word.bits - 1
    bits = np.array([5, sign + 5, sign - 3, 2 * sign - 3], word)  # Subnormals and NaNs.
    out = np.zeros((3, 4), word)
    run(sign_masks[1, 4], device, bits.view(real), out, sign)
    np.testing.assert_array_equal(out, [bits & (sign - 1), bits | sign, bits ^ sign])


@cb.kernel
def saturating_by_hand(x, y, out, top: cb.Comptime[int]):
    i = cb.UNIT_POS
    a, b = x[i], y[i]
    out[0, i] = top if a + b < a else a + b
    out[1, i] = cb.minimum(a, ~b) + b
    out[2, i] = a - b if a > b else 0
    out[3, i] = max(a, b) - b
    p, q = cb.i64(a >> 1), cb.i64(b >> 1)
    out[4, i] = out.dtype(p - q if p > q else 0)
    out[5, i] = out.dtype(max(p, q) - q)


@pytest.mark.needs("u64")
@pytest.mark.parametrize("dtype", [cb.u32, cb.u64])
def test_sums_that_saturate(device, dtype):
    pairs = [(0, 0), (9, 4), (4, 9), (dtype.max, 1), (dtype.max - 7, dtype.max // 3)]
    x, y = np.array(pairs, dtype).T.copy()
    out = np.zeros((6, len(pairs)), dtype)
    run(saturating_by_hand[1, len(pairs)], device, x, y, out, dtype.max)
    expected = [(min(a + b, dtype.max), max(a - b, 0), max(a // 2 - b // 2, 0)) for a, b in pairs]
    assert out[::2].T.tolist() == out[1::2].T.tolist() == list(map(list, expected))


@cb.kernel
def to_the_sign_of_the_half(x, out, shift: cb.Comptime[int]):
    i = cb.UNIT_POS
    wide = out.dtype(x[i])
    out[0, i], out[1, i], out[2, i] = wide << shift, wide * (1 << shift), wide * (3 << shift - 1)


@pytest.mark.parametrize(
    ("narrow", "wide"), [(cb.u16, cb.i64), (cb.i32, cb.i64), (cb.u8, cb.i32), (cb.i16, cb.i32)]
)
def test_widening_products(device, narrow, wide):
    x, shift = np.array([1, 6, narrow.min, narrow.max], narrow), wide.bits // 2 - 1
    out = np.zeros((3, 4), wide)
    run(to_the_sign_of_the_half[1, 4], device, x, out, shift)
    np.testing.assert_array_equal(out, np.outer([2, 2, 3], x).astype(wide) << shift - 1)


@cb.kernel
def last_flag(x, out, n):
    i = cb.UNIT_POS
    flag, other = n > i, x[i] != 2
    for _ in range(2):
        flag = other
    out[i] = cb.i32(flag)


def test_a_flag_carried_through_a_loop(device):
    out = np.zeros(4, np.int32)
    run(last_flag[1, 4], device, np.arange(4, dtype=np.float32), out, 3)
    assert out.tolist() == [1, 1, 0, 1]


@cb.kernel
def three_way(x, out):
    i = cb.ABSOLUTE_POS
    out[0, i] = max(max(cb.CUBE_POS, i * -1), 1 - cb.CUBE_POS * x[i])
    out[1, i] = min(min(x[i], -x[i]), 2)
    out[2, i] = max(max(x[i], -x[i]), 2)


def test_the_largest_of_three_keeps_a_negation(device):
    x, out, i = np.arange(-4, 4, dtype=np.int32), np.zeros((3, 8), np.int32), np.arange(8)
    run(three_way[2, 4], device, x, out)
    expected = [np.maximum(i // 4, 1 - i // 4 * x), -abs(x), np.maximum(abs(x), 2)]
    np.testing.assert_array_equal(out, expected)


@cb.kernel
def unsigned_quotient(x, divisors, out):
    i = cb.UNIT_POS
    out[i] = cb.u32(x[i]) // divisors[i]


@pytest.mark.parametrize("dtype", [cb.i8, cb.i16])
def test_a_narrow_negative_number_divides_as_a_large_unsigned_one(device, dtype):
    x, divisors = np.array([-93, -93, 93], dtype), np.array([1, 3, 3], np.uint32)
    out = np.zeros(3, np.uint32)
    run(unsigned_quotient[1, 3], device, x, divisors, out)
    np.testing.assert_array_equal(out, x.astype(np.uint32) // divisors)


@cb.kernel
def same_element_for_all(x, out, i: int, is_tested: cb.Comptime[bool]):
    staged = cb.shared(4, x.dtype)
    staged[cb.UNIT_POS] = x[cb.UNIT_POS]
    cb.sync_cube()
    from_tensor = x[i] if not is_tested or 0 <= i < 4 else 0
    cb.sync_cube()
    out[cb.UNIT_POS] = from_tensor + (staged[i] if not is_tested or 0 <= i < 4 else 0)


@pytest.mark.parametrize("index", [-1 << 30, -123_456_789, 123_456_789, 1 << 30])
def test_a_load_that_no_unit_makes_touches_no_memory(device, index):
    x, out = np.ones(4, np.float32), np.ones(4, np.float32)
    run(same_element_for_all[1, 4], device, x, out, index, True)
    assert not out.any()
    with pytest.raises(IndexError):
        run(same_element_for_all[1, 4], device, x, out, index, False)


@cb.kernel
def counted_before_branches(x, marks, totals):
    total = cb.i32(0)
    for row in range(0, 2, 2):
        keeps = [x[row, cb.UNIT_POS, k] != 0 for k in range(4)]
        total += cb.plane_sum(sum(cb.i32(keep) for keep in keeps))
        for k, keep in enumerate(keeps):
            if keep:
                marks[cb.UNIT_POS, k] = 1
    if cb.UNIT_POS_PLANE == 0:
        cb.atomic_add(totals, 0, total)


def test_a_plane_sum_that_is_used_after_branches_counts_every_unit(device):
    x = np.random.default_rng(0).integers(2, size=(1, 64, 4), dtype=np.int32)
    marks, totals = np.zeros((64, 4), np.int32), np.zeros(1, np.int32)
    run(counted_before_branches[1, 64], device, x, marks, totals)
    np.testing.assert_array_equal(marks, x[0])
    assert totals[0] == x.sum()


def test_a_plane_is_whole_again_after_a_branch(device):
    @cb.kernel
    def pack(x, out):
        packed = cb.shared(4 * cb.CUBE_DIM, cb.i32)
        own = count = 0
        for start in range(0, len(x), 4 * cb.CUBE_DIM):
            for k in cb.unroll(range(4)):
                slot = 4 * cb.UNIT_POS + k
                keep = x.get(start + slot, 0) != 0
                if keep:
                    packed[slot] = slot
                own += keep
            count = cb.plane_sum(own)
        out[cb.UNIT_POS] = count + (packed[4 * cb.UNIT_POS] if x[4 * cb.UNIT_POS] else 0)

    x = np.random.default_rng(3).integers(0, 2, 500, np.int32)
    units = device.limits.plane_dim
    out = np.zeros(units, np.int32)
    run(pack[1, units], device, x, out)
    np.testing.assert_array_equal(out, x.sum() + 4 * np.arange(units) * x[: 4 * units : 4])


@pytest.mark.parametrize(("wide", "narrow"), [(cb.f32, cb.f16), (cb.f64, cb.f32)])
@pytest.mark.parametrize("way", ["cast", "tensor", "shared", "local"])
def test_a_narrowing_is_not_undone_by_widening_again(device, wide, narrow, way):
    @cb.kernel
    def there_and_back(x, tensor):
        i = cb.UNIT_POS
        if way == "cast":
            x[i] = narrow(x[i])
        else:
            cells = {"tensor": tensor, "shared": cb.shared(4, narrow), "local": cb.local(4, narrow)}
            at = 0 if way == "local" else i
            cells[way][at] = x[i]
            x[i] = cells[way][at]

    x = np.array([0.1, 1 / 3, 1 + 2**-12, 1234.5678], wide)
    expected = x.astype(narrow).astype(wide)
    run(there_and_back[1, 4], device, x, np.zeros(4, narrow))
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize(
    "is_nonzero",
    [lambda a: a != -a, lambda a: a + a != 0, lambda a: a * 2 != 0, lambda a: a << 1 != 0],
    ids=["negated", "added", "doubled", "shifted"],
)
def test_comparing_all_but_the_sign_bit_in_a_loop(device, is_nonzero):
    def last_read(i, words, octets):
        from_octets, value = i % 3 != 1, cb.i32(-5)
        for step in range(i + 3, i + 3 + i % 7):
            count = i % 2
            while count < 3:
                count += 1
                value = cb.i32(octets[i]) if from_octets else words[i]
            if step % 4 == 0:
                from_octets = is_nonzero(value)
        return value

    @cb.kernel
    def each(words, octets, out):
        out[cb.ABSOLUTE_POS] = last_read(cb.ABSOLUTE_POS, words, octets)

    arrays = np.arange(1000, 1041, dtype=np.int32), np.arange(41, dtype=np.uint8)
    out = np.zeros(41, np.int32)
    run(each[1, 41], device, *arrays, out)
    assert out.tolist() == [last_read(i, *arrays) for i in range(41)]
