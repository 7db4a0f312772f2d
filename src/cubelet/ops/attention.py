"""`attention(q, k, v)`: scaled dot-product attention, with no matrix of scores in memory."""

from __future__ import annotations

from typing import Any

from cubelet.ir.signature import ALIGNMENT
from cubelet.ir.types import BF16, F16, F32
from cubelet.ops import attention_portable, hopper_attention
from cubelet.ops.plans import Plan, execute
from cubelet.runtime.tensor import Form

_WIDEST = 256
# With fewer queries the keys' bandwidth is the limit, and the portable kernel shares them out.
_FEWEST_FOR_GROUPS = 9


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
    portable = attention_portable.plan(q, k, causal)
    suits = q.device.target.language == "ptx" and q.shape[2] >= _FEWEST_FOR_GROUPS
    in_groups = suits and not isinstance(lengths, Form) and hopper_attention.plan(q, k, v, causal)
    if not in_groups:
        return Plan(results, portable)

    def run(q: Any, k: Any, v: Any, lengths: None, out: Any) -> None:
        if (q.address | k.address | v.address | out.address) % ALIGNMENT:
            portable(q, k, v, lengths, out)
        else:
            in_groups(q, k, v, out)

    return Plan(results, run)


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
