import operator

import numpy as np
import pytest

import cubelet as cb
from cubelet import ops

RANDOM = np.random.default_rng(7)


def sample(shape, dtype=np.float32):
    return (RANDOM.random(shape) * 9 + 1).astype(dtype)


def blend(x, y, weight):
    return x * weight + y if x > y else -x


VIEWS = {
    "dense": ((5, 7), lambda x: x, (5, 7)),
    "row and column": ((6, 1), lambda x: x, (9,)),
    "reversed and stepped": ((4, 6, 10), lambda x: x[::-1, 1:, ::3], (5, 1)),
    "transposed": ((3, 70, 33), lambda x: x.transpose(0, 2, 1), (33, 70)),
    "no axes": ((), lambda x: x, ()),
    "empty": ((0, 3), lambda x: x, (1, 3)),
}


@pytest.mark.parametrize("name", VIEWS)
def test_broadcasts_over_any_strides(device, name):
    shape, view, other = VIEWS[name]
    x, y = np.asarray(sample(shape)), np.asarray(sample(other))
    result = ops.elementwise(blend)(
        view(cb.asarray(x, device=device)), cb.asarray(y, device=device), 0.5
    )
    assert result.dtype is cb.f32
    np.testing.assert_allclose(
        result.numpy(), np.where(view(x) > y, view(x) * 0.5 + y, -view(x)), 1e-6
    )


def test_result_types_and_several_results(device):
    x = cb.asarray(sample(9, np.float16), device=device)
    half, flag, whole = ops.elementwise(lambda v: (v / 2, v > 5, cb.i32(v)))(x)
    assert (half.dtype, flag.dtype, whole.dtype) == (cb.f16, cb.bool, cb.i32)
    np.testing.assert_array_equal(half.numpy(), x.numpy() / 2)
    np.testing.assert_array_equal(whole.numpy(), x.numpy().astype(np.int32))


def test_numpy_in_gives_numpy_out_and_out_may_overlap():
    add, x = ops.elementwise(lambda a, b: a + b), sample(100)
    assert type(add(x, 1)) is np.ndarray
    assert type(add(np.asarray(x[0]), 1)) is np.float32
    expected = x[:-1] + x[1:]
    assert add(x[:-1], x[1:], out=x[1:]).base is x
    np.testing.assert_array_equal(x[1:], expected)
    with pytest.raises(ValueError, match="shape"):
        add(x, x, out=x[1:])
    with pytest.raises(TypeError, match="cannot be cast"):
        add(x, x, out=np.empty(100, np.int32))


def test_the_result_type_follows_a_changed_capture():
    factor = 2
    scale, x = ops.elementwise(lambda v: v * factor), np.arange(4, dtype=np.int32)
    assert scale(x).tolist() == [0, 2, 4, 6]
    factor = 0.5
    assert scale(x).tolist() == [0, 0.5, 1, 1.5]


@pytest.mark.parametrize("device", ["check"], indirect=True)
@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lt", "eq", "xor", "lshift"]
)
def test_operators_promote_as_numpy_does(device, name):
    function = getattr(operator, name)
    pairs = [
        (np.uint8, np.int8),
        (np.int32, np.float32),
        (np.uint32, np.int32),
        (np.float16, 2.5),
        (np.uint8, 3),
        (np.bool_, np.bool_),
        (np.int16, 1.5),
    ]
    for left, right in pairs:
        a, b = sample(11, left), sample(11, right) if isinstance(right, type) else right
        tensors = (
            cb.asarray(a, device=device),
            cb.asarray(b, device=device) if isinstance(right, type) else b,
        )
        try:
            with np.errstate(over="ignore"):
                expected = function(a, b)
        except TypeError:
            with pytest.raises(TypeError):
                function(*tensors)
            continue
        result = function(*tensors).numpy()
        assert result.dtype == expected.dtype, (left, right)
        np.testing.assert_allclose(result, expected, rtol=2e-3 if left is np.float16 else 1e-6)


def test_operators_in_place_reflected_and_casts(device):
    x = sample((20, 30))
    t = cb.asarray(x, device=device)
    t[::2] += 1 - t[1::2]
    x[::2] += 1 - x[1::2]
    np.testing.assert_array_equal((np.float32(2) * abs(-(+t))).numpy(), 2 * abs(x))
    np.testing.assert_array_equal(t.astype(cb.i16).numpy(), x.astype(np.int16))
    turned = ops.ascontiguousarray(t.T)
    assert turned.is_contiguous and ops.ascontiguousarray(t) is t
    np.testing.assert_array_equal(turned.numpy(), x.T)


def test_a_builtin_on_a_tensor_names_the_op_to_use():
    x = cb.asarray(sample(5), device="cpu")
    with pytest.raises(TypeError, match=r"cb.ops.elementwise\(cb.exp\)"):
        cb.exp(x)
    np.testing.assert_allclose(ops.elementwise(cb.exp)(x).numpy(), np.exp(x.numpy()), 1e-6)
