"""`attention(q, k, v)`: scaled dot-product attention, with no matrix of scores in memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cubelet.ir.signature import ALIGNMENT
from cubelet.ir.types import BF16, F16, F32
from cubelet.ops.plans import Plan, dense_form, execute, viewer
from cubelet.ops.products import attention_fragments, attention_scalars, hopper_attention
from cubelet.runtime.strides import dense_strides
from cubelet.runtime.tensor import Form, form_of

_WIDEST = 256
# With few of both, tensor cores would be mostly idle, and the scalar kernel shares out the keys.
_MANY_QUERIES, _MANY_HEADS = 9, 24


def attention(
    q: Any, k: Any, v: Any, causal: bool = False, *, lengths: Any = None, out: Any = None
) -> Any:
    """`softmax(q @ k.mT / sqrt(width)) @ v`, on arrays of [batch, heads, length, width].

    `k` and `v` may have fewer heads, each serving a run of those of `q`. With `causal`, the last
    query sees every key, and each earlier one a key fewer. `lengths` is an array of integers that
    says how many keys count in each batch. A query that sees no key gives zeros.
    """
    return execute(_plan, (q, k, v, lengths), (bool(causal),), out)


def _plan(q: Form, k: Form, v: Form, lengths: Any, causal: bool) -> Plan:
    _check(q, k, v, lengths)
    results = [(q.shape, q.dtype)]
    if 0 in q.shape:
        return Plan(results, lambda *tensors: None)
    in_fragments = attention_fragments.plan(q, causal) if q.shape[2] >= _MANY_QUERIES else None
    portable = in_fragments or attention_scalars.plan(q, k, causal)
    is_plain = q.device.target.language == "ptx" and not isinstance(lengths, Form)
    in_groups = _plan_groups(q, k, v, causal) if is_plain else None
    if in_groups is None:
        return Plan(results, portable)

    def run(q: Any, k: Any, v: Any, lengths: None, out: Any) -> None:
        if (q.address | k.address | v.address | out.address) % ALIGNMENT:
            portable(q, k, v, lengths, out)
        else:
            in_groups(q, k, v, out)

    return Plan(results, run)


def _plan_groups(q: Form, k: Form, v: Form, causal: bool) -> Callable[..., None] | None:
    """In decoding, the heads that share their keys become the queries of one."""
    batch, heads, length, width = q.shape
    shape, strides = q.shape, q.strides
    if length == 1:
        group, causal = heads // k.shape[1], False
        shape = (batch, k.shape[1], group, width)
        strides = (strides[0], strides[1] * group, strides[1], strides[3])
    if shape[2] == 1 or (shape[2] < _MANY_QUERIES and batch * shape[1] < _MANY_HEADS):
        return None
    launch = hopper_attention.plan(
        form_of(q.device, q.dtype, shape, strides, q.writable), k, v, causal
    )
    if launch is None or shape == q.shape:
        return launch
    view_q = viewer(q, shape, strides)
    view_out = viewer(dense_form(q.device, q.dtype, q.shape), shape, dense_strides(shape))
    return lambda q, k, v, out: launch(view_q(q), k, v, view_out(out))


def _check(q: Form, k: Form, v: Form, lengths: Any) -> None:
    if not all(isinstance(x, Form) for x in (q, k, v)):
        raise TypeError("attention takes three arrays")
    if q.dtype not in (F32, F16, BF16) or not q.dtype is k.dtype is v.dtype:
        raise TypeError(
            f"attention takes arrays that are all f32, all f16 or all bf16, "
            f"not {q.dtype}, {k.dtype} and {v.dtype}"
        )
    shapes = f"q is {q.shape}, k is {k.shape} and v is {v.shape}"
    if len(q.shape) != 4 or len(k.shape) != 4 or k.shape != v.shape or q.shape[::3] != k.shape[::3]:
        raise ValueError(
            "attention takes [batch, heads, length, width], with one batch and width throughout, "
            f"and k and v alike, but {shapes}"
        )
    if q.shape[1] and (not k.shape[1] or q.shape[1] % k.shape[1]):
        raise ValueError(f"the heads of q must be a multiple of those of k, but {shapes}")
    if q.shape[3] > _WIDEST:
        raise ValueError(f"attention takes widths up to {_WIDEST}, not {q.shape[3]}")
    if lengths is not type(None):
        if not isinstance(lengths, Form) or not lengths.dtype.is_integer:
            raise TypeError("lengths must be an array of integers")
        if lengths.shape != q.shape[:1]:
            raise ValueError(f"lengths has shape {lengths.shape}, but the batch is {q.shape[0]}")
