"""Runs an op on any kind of array. All that depends only on shapes, strides and types is worked
out once, as a `Plan`, so a call costs little more than its launches."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from types import CellType, FunctionType
from typing import Any, NamedTuple

from cubelet.errors import LaunchError
from cubelet.frontend.guards import Guard, cell_value
from cubelet.ir.types import F32, F64, I32, I64, U32, U64, DType
from cubelet.launch import observers
from cubelet.launch.call import place_of
from cubelet.launch.facts import coincide, overlap
from cubelet.launch.keys import is_frozen, key_of
from cubelet.ops.kinds import kind_of
from cubelet.runtime import hooks
from cubelet.runtime.device import Device
from cubelet.runtime.strides import Shape, is_dense
from cubelet.runtime.tensor import Form, Tensor, form_of, plan_allocation

_REMEMBERED_PLANS = 4096
_NARROWER = {I64: I32, U64: U32, F64: F32}


class Plan(NamedTuple):
    results: Sequence[tuple[Shape, DType]]
    run: Callable[..., int | None]
    """Takes the inputs, arrays being tensors, then a dense tensor for each result that overlaps
    none of them. Where only the first `n` rows of the results count, it returns `n`."""
    guards: Sequence[Guard] = ()
    """The plan is made again once one of these fails."""
    in_place: bool = False
    """A result may be the very tensor that is an input."""


Planner = Callable[..., Plan]
"""Takes the `Form` of each array input and the type of any other, then the options."""

_plans: dict[Any, tuple[Plan, list[tuple[Form, int]]]] = {}
_functions: dict[object, FunctionType] = {}


def execute(
    planner: Planner, inputs: Sequence[Any], options: tuple[Hashable, ...] = (), out: Any = None
) -> Any:
    """The result, or a tuple of several, as the first array's kind. `options` must differ under
    `==` wherever the plan does; numbers that change from call to call belong in `inputs`."""
    values, key, like, borrowed = [], [planner, options], None, []
    for value in inputs:
        if value.__class__ is Tensor:
            like = value if like is None else like
        elif kind := kind_of(value.__class__):
            like = value if like is None else like
            borrowed.append(value)
            value = kind.view(value)
        values.append(value)
        key.append(value.form if value.__class__ is Tensor else value.__class__)
    plan, allocations = _plans.get(tuple(key)) or _make_plan(key)
    for guard in plan.guards:
        if not guard.holds():
            plan, allocations = _make_plan(key)
            break
    if borrowed or out is not None:
        if out is None and len(allocations) == 1 and _are_in_order(allocations[0][0], borrowed):
            return _execute_like(plan, allocations[0][0], values, like)
        return _execute_anywhere(plan, allocations, values, like, borrowed, out)
    results = []
    for form, size in allocations:
        lease = form.device.pool.lease(size)
        results.append(Tensor(form, lease.buffer.address, lease.buffer, lease))
    rows = plan.run(*values, *results)
    if rows is not None:
        results = [result[:rows] for result in results]
    return results[0] if len(results) == 1 else tuple(results)


def _make_plan(key: list[Any]) -> tuple[Plan, list[tuple[Form, int]]]:
    planner, options, *described = key
    devices = {form.device: None for form in described if isinstance(form, Form)}
    if not devices:
        raise TypeError("an op needs at least one array. Make one with cb.asarray")
    device, *others = devices
    if others:
        raise LaunchError(
            f"an op runs on one device, but got arrays on {device.name} and {others[0].name}. "
            "Move one with .to_device(...) or cb.asarray(..., device=...)"
        )
    plan = planner(*described, *options)
    allocations = [plan_allocation(shape, dtype, device) for shape, dtype in plan.results]
    if len(_plans) >= _REMEMBERED_PLANS:
        _plans.clear()
    _plans[tuple(key)] = plan, allocations
    return plan, allocations


def _execute_like(plan: Plan, form: Form, values: list[Any], like: Any) -> Any:
    """The usual call on another library's arrays."""
    kind = kind_of(like.__class__)
    assert kind is not None
    array, tensor = kind.empty(form, like)
    rows = plan.run(*values, tensor)
    return kind.deliver(array if rows is None else array[:rows], like)


def _execute_anywhere(
    plan: Plan,
    allocations: list[tuple[Form, int]],
    values: list[Any],
    like: Any,
    borrowed: list[Any],
    out: Any,
) -> Any:
    kind = kind_of(like.__class__)
    assert kind is not None
    form, target = allocations[0][0], None
    if out is not None:
        target = _view_of_out(out, form)
        borrowed += [] if out is target else [out]
    if target is not None and _can_take_result(target, form, values, plan.in_place):
        arrays, tensors = [out], [target]
    else:
        made = [kind.empty(form, like) for form, _ in allocations]
        arrays, tensors = [array for array, _ in made], [tensor for _, tensor in made]

    def run() -> int | None:
        rows = plan.run(*values, *tensors)
        if target is not None and tensors[0] is not target:
            hooks.copy(tensors[0], target)
        return rows

    if _are_in_order(form, borrowed):
        rows = run()
    else:
        owners = borrowed + [array for array in arrays if array.__class__ is not Tensor]
        with observers.on_behalf_of(owners):
            rows = run()
    if out is not None:
        return out
    results = [kind.deliver(array if rows is None else array[:rows], like) for array in arrays]
    return results[0] if len(results) == 1 else tuple(results)


def _are_in_order(form: Form, borrowed: list[Any]) -> bool:
    """Whether plain launches are in order with all that these arrays' libraries do."""
    if not form.device.is_host:
        for array in borrowed:
            kind = kind_of(array.__class__)
            if kind is None or not kind.follows_own_stream(array):
                return False
    return True


def _view_of_out(out: Any, form: Form) -> Tensor:
    kind = kind_of(out.__class__)
    if kind is None:
        raise TypeError(f"out must be an array, not {type(out).__name__}")
    target = kind.view(out)
    if target.shape != form.shape:
        raise ValueError(f"out has shape {target.shape}, but the result has {form.shape}")
    if not target.writable:
        raise ValueError("out is read-only")
    if target.device is not form.device:
        raise LaunchError(f"out is on {target.device.name}, but the op runs on {form.device.name}")
    if _KIND_ORDER[target.dtype.kind] < _KIND_ORDER[form.dtype.kind]:
        raise TypeError(f"a result of {form.dtype} cannot be cast to out's {target.dtype}")
    return target


_KIND_ORDER = {"b": 0, "u": 1, "i": 2, "f": 3}  # NumPy's "same_kind" rule


def _can_take_result(target: Tensor, form: Form, values: list[Any], in_place: bool) -> bool:
    if target.dtype is not form.dtype or not is_dense(target.shape, target.strides):
        return False
    placed = place_of(target)
    inputs = [place_of(value) for value in values if value.__class__ is Tensor]
    return not any(overlap(placed, x) and not (in_place and coincide(placed, x)) for x in inputs)


def stable(function: Any) -> Any:
    """One object for all the lambdas that one expression makes around equal constants, so that a
    call in a loop finds its plan again. Pass a user's function through it before `execute`."""
    if function.__class__ is not FunctionType:
        return function
    if function.__kwdefaults__ or function.__dict__:
        return function
    # The function that is kept holds both alive, so their ids stay theirs.
    key: object = id(function.__code__), id(function.__globals__)
    values: tuple[Any, ...] = ()
    if function.__closure__ or function.__defaults__:
        values = tuple(map(cell_value, function.__closure__ or ()))
        if not is_frozen((values, function.__defaults__)):
            return function
        key = key_of(function)
    if key not in _functions:
        if len(_functions) >= _REMEMBERED_PLANS:
            _functions.clear()
        cells = tuple(map(CellType, values))
        code, namespace = function.__code__, function.__globals__
        _functions[key] = FunctionType(code, namespace, None, function.__defaults__, cells)
    return _functions[key]


def shows_as(form: Form, shape: Shape, strides: Shape) -> bool:
    """Whether a kernel could tell no difference. The stride of an axis of one means nothing."""
    steps = zip(shape, strides, form.strides, strict=False)
    return shape == form.shape and all(length == 1 or a == b for length, a, b in steps)


def viewer(form: Form, shape: Shape, strides: Shape) -> Callable[[Tensor], Tensor]:
    """A cheap function that shows tensors of `form` under another shape and strides."""
    if shows_as(form, shape, strides):
        return lambda tensor: tensor
    new = form_of(form.device, form.dtype, shape, strides, form.writable)
    return lambda tensor: Tensor(new, tensor.address, tensor.buffer, tensor.owner)


def allocator(device: Device, dtype: DType, shape: Shape) -> Callable[[], Tensor]:
    """A cheap function that makes a temporary tensor."""
    form, size = plan_allocation(shape, dtype, device)

    def allocate() -> Tensor:
        lease = device.pool.lease(size)
        return Tensor(form, lease.buffer.address, lease.buffer, lease)

    return allocate


def dense_form(device: Device, dtype: DType, shape: Shape) -> Form:
    """The form of a new tensor, as a plan's results have."""
    return plan_allocation(shape, dtype, device)[0]


def widest(dtype: DType, device: Device) -> DType:
    """NumPy's 64-bit default, such as i64 for indices, or its 32-bit twin on a device with none."""
    return dtype if dtype in device.target.dtypes else _NARROWER.get(dtype, dtype)
