"""Writes docs/ops.md: how each target computes each op on each type."""

from __future__ import annotations

import dataclasses
import importlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import cubelet.lang.maths  # noqa: F401  (defines the maths ops)
from cubelet.ir import ops
from cubelet.ir.core import Effect, Kernel, Op, OpCode
from cubelet.ir.signature import Signature
from cubelet.ir.types import BF16, BOOL, F16, F32, I32, STORAGE_TYPES, U32, VALUE_TYPES, DType
from cubelet.lang.expansions import expansion

PAGE = Path(__file__).parent.parent / "docs/ops.md"
GENERATORS = {
    "cpu": "llvm.cpu",
    "cuda": "llvm.ptx",
    "vulkan": "spirv",
    "wgpu": "wgsl",
    "browser": "wgsl",
}
NATIVE, EXPANDED, REFUSED = "native", "expanded", "refused"

INTRODUCTION = """\
# Ops

Generated from the op table by `python scripts/write_ops_page.py`.

The table has the IR's arithmetic and plane ops, by the type of their operand. Narrower types
exist only in memory, so they take the row of `i32` or `f32`.

- **native**: the code generator writes the op itself.
- **expanded**: the compiler replaces it with code from `cubelet.lang`.
- **refused**: a `cb.CompileError`, because the target lacks a type.

`wgpu` and `vulkan` stand for a driver with every optional type: ask `dev.supports(dtype)`.
`browser` is `compile(target="wgsl")`. The `check` device runs each op's reference meaning.
"""


def generator_of(device: str):
    return importlib.import_module(f"cubelet.codegen.{GENERATORS[device]}")


@cache
def kernel_for(device: str) -> Kernel:
    target = generator_of(device).default_target()
    if device == "wgpu":
        target = dataclasses.replace(target, dtypes=frozenset(STORAGE_TYPES))
    if device == "cpu":  # The page must not depend on the machine that writes it.
        target = dataclasses.replace(target, features=frozenset({"ieee", "fused_fma"}))
    return Kernel("table", Signature((), I32, cube_dim=(64, 1, 1)), target)


def listed_codes() -> list[OpCode]:
    """All but the ops that only a pass or a code generator emits."""
    private = ("subgroup_", "ptx_", "lane", "matrix_")
    return [
        code
        for name, code in sorted(ops.TABLE.items())
        if not name.startswith(private)
        and (code.effect is Effect.PLANE or (code.effect is Effect.PURE and code.meaning))
    ]


def instances(code: OpCode) -> Iterator[tuple[DType, Op]]:
    """The op with each type and attribute that it takes, and the type that it is listed under."""
    types = [dtype for dtype in VALUE_TYPES if dtype.kind in (code.kinds or "biuf")]
    if code.name.startswith("native_") or code is ops.PACK_HALF:
        types = [F32]
    types = {ops.UNPACK_HALF: [U32], ops.PLANE_BALLOT: [BOOL], ops.PLANE_ELECT: [BOOL]}.get(
        code, types
    )
    for dtype in types:
        operands = [Op(ops.PARAM, dtype) for _ in range(code.arity)]
        if code is ops.SELECT:
            operands[0] = Op(ops.PARAM, BOOL)
        if code in (ops.PLANE_SHUFFLE, ops.PLANE_BALLOT):
            operands[1] = Op(ops.CONST, I32, (), 0)
        others = [other for other in VALUE_TYPES if other not in (BOOL, dtype)]
        attributes = {
            ops.CONVERT: others,
            ops.SATURATE: [other for other in others if other.is_integer],
            ops.BITCAST: [other for other in others if other.bits == dtype.bits],
            ops.PACK_HALF: [F16, BF16],
            ops.UNPACK_HALF: [F16, BF16],
        }
        for attr in attributes.get(code, [None]):
            yield dtype, Op(code, code.rule(operands, attr), tuple(operands), attr)


def status(op: Op, device: str, users: tuple[object, ...] = ()) -> str:
    """Raises where an op is none of the three, or its expansion leads back to itself."""
    kernel = kernel_for(device)
    if any(value.type not in kernel.target.dtypes | {BOOL} for value in (op, *op.args)):
        return REFUSED
    if generator_of(device).is_native(op, kernel):
        return NATIVE
    key = (op.code, op.attr, *(arg.type for arg in op.args))
    assert key not in users, f"{device} expands {key} into itself"
    template = expansion(op, kernel)
    assert template is not None, f"{device} cannot compute {key}"
    for inner in template.walk():
        if inner.code.effect in (Effect.PURE, Effect.PLANE):
            inner_status = status(inner, device, (*users, key))
            assert inner_status != REFUSED, f"{device} lacks a type of {inner}, in {key}"
    return EXPANDED


def cell(variants: list[Op], device: str) -> str:
    """The commonest status, then the attributes for which it differs."""
    groups: dict[str, list[str]] = {}
    for op in variants:
        groups.setdefault(status(op, device), []).append(str(op.attr))
    (usual, _), *others = sorted(groups.items(), key=lambda group: -len(group[1]))
    return "; ".join([usual, *(f"{name} for {', '.join(attrs)}" for name, attrs in others)])


def rows(code: OpCode) -> Iterator[str]:
    by_type: dict[DType, list[Op]] = {}
    for dtype, op in instances(code):
        by_type.setdefault(dtype, []).append(op)
    alike: dict[str, list[str]] = {}
    for dtype, variants in by_type.items():
        cells = " | ".join(cell(variants, device) for device in GENERATORS)
        alike.setdefault(cells, []).append(dtype.name)
    for cells, names in alike.items():
        yield f"| `{code.name}` | {' '.join(names)} | {cells} |"


def page_text() -> str:
    heading = [f"| Op | Types | {' | '.join(GENERATORS)} |", "|---" * (len(GENERATORS) + 2) + "|"]
    table = [row for code in listed_codes() for row in rows(code)]
    return "\n".join([INTRODUCTION, *heading, *table, ""])


if __name__ == "__main__":
    PAGE.write_text(page_text())
