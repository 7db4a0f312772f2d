"""Runs an op on any kind of array. All that depends only on shapes, strides and types is worked
out once, as a `Plan`, so a call costs little more than its launches."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from types import CellType, FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple

from cubelet.errors import LaunchError
from cubelet.frontend.guards import Guard, cell_value
from cubelet.ir.types import F32, F64, I32, I64, U32, U64, DType
from cubelet.launch import observers
from cubelet.launch.call import place_of
from cubelet.launch.facts import coincide, overlap
from cubelet.launch.kernel import HOT_AFTER
from cubelet.launch.keys import is_frozen, key_of
from cubelet.ops.kinds import Kind, kind_of
from cubelet.runtime import hooks
from cubelet.runtime.device import Device
from cubelet.runtime.locks import after_fork
from cubelet.runtime.strides import Shape, is_dense
from cubelet.runtime.tensor import Form, Tensor, form_of, plan_allocation

if TYPE_CHECKING:
    from cubelet.launch.native.shortcuts import Shortcut

SHORTCUT_AFTER = HOT_AFTER - 1
"""Calls of a plan. Its kernels then need no launchers of their own."""
_EARLY_SHORTCUTS, _MOST_DOUBLINGS = 8, 5
_REMEMBERED_PLANS, _SHORTCUTS_OF_A_SITE = 4096, 8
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


class _Planned:
    """A plan, and how to make its results as one kind of array."""

    __slots__ = ("calls", "forms", "kind", "makers", "plan", "shortcuts_built")

    def __init__(self, plan: Plan, device: Device, kind: Kind) -> None:
        self.plan, self.kind = plan, kind
        self.forms = [dense_form(device, dtype, shape) for shape, dtype in plan.results]
        self.makers = [kind.maker(form) for form in self.forms]
        self.calls = self.shortcuts_built = 0


_plans: dict[Any, _Planned] = {}
_functions: dict[object, FunctionType] = {}
_shortcuts: dict[Any, tuple[Shortcut, ...]] = {}
"""By planner, options and the first input's shape."""
_shortcuts_of_planner: Counter[Planner] = Counter()
after_fork(_shortcuts.clear)  # Only the general path knows which devices a child has lost.


def execute(
    planner: Planner, inputs: tuple[Any, ...], options: tuple[Hashable, ...] = (), out: Any = None
) -> Any:
    """The result, or a tuple of several, as the first array's kind. `options` must differ under
    `==` wherever the plan does; numbers that change from call to call belong in `inputs`."""
    site = planner, options, getattr(inputs[0], "shape", None) if inputs else None
    for shortcut in _shortcuts.get(site, ()):
        if (result := shortcut(inputs, out)) is not False:
            return result

    values, described, like, borrowed = [], [], None, []
    for value in inputs:
        if value.__class__ is Tensor:
            like = value if like is None else like
        elif kind := kind_of(value.__class__):
            like = value if like is None else like
            borrowed.append(value)
            value = kind.view(value)
        values.append(value)
        described.append(value.form if value.__class__ is Tensor else value.__class__)
    key = (planner, options, like.__class__, *described)
    planned = _plans.get(key) or _make_plan(key)
    for guard in planned.plan.guards:
        if not guard.holds():
            planned = _make_plan(key)
            break

    plan, kind, form = planned.plan, planned.kind, planned.forms[0]
    run, target = plan.run, None
    if out is not None:
        if len(planned.forms) > 1:
            raise TypeError("out takes one result, and this op has several")
        target = _view_of_out(out, form)
        borrowed += [] if out is target else [out]
    if target is not None and _can_take_result(target, form, values, plan.in_place):
        arrays, tensors = [out], [target]
    else:
        arrays = tensors = [make() for make in planned.makers]
        if like.__class__ is not Tensor:
            tensors = list(map(kind.view_new, planned.forms, arrays))
        if target is not None:
            run = functools.partial(_run_and_copy, run, target)
    if not borrowed or _are_in_order(form, borrowed):
        rows = run(*values, *tensors)
    else:
        with observers.on_behalf_of(borrowed + [x for x in arrays if x.__class__ is not Tensor]):
            rows = run(*values, *tensors)

    planned.calls += 1
    if planned.calls >= SHORTCUT_AFTER and rows is None and run is plan.run:
        _warm(site, planned, [*zip((*inputs, *arrays), (*values, *tensors), strict=True)], out)
    if out is not None:
        return out
    if rows is not None:
        arrays = [array[:rows] for array in arrays]
    if len(arrays) == 1:
        return kind.deliver(arrays[0], like)
    return tuple(kind.deliver(array, like) for array in arrays)


def _make_plan(key: tuple[Any, ...]) -> _Planned:
    planner, options, like, *described = key
    devices = {form.device: None for form in described if isinstance(form, Form)}
    kind = kind_of(like)
    if kind is None:
        raise TypeError("an op needs at least one array. Make one with cb.asarray")
    device, *others = devices
    if others:
        raise LaunchError(
            f"an op runs on one device, but got arrays on {device.name} and {others[0].name}. "
            "Move one with .to_device(...) or cb.asarray(..., device=...)"
        )
    planned = _Planned(planner(*described, *options), device, kind)
    if len(_plans) >= _REMEMBERED_PLANS:
        _plans.clear()
    _plans[key] = planned
    return planned


def _run_and_copy(run: Callable[..., int | None], target: Tensor, *values: Any) -> None:
    run(*values)
    hooks.copy(values[-1], target)


def _warm(site: Any, planned: _Planned, arguments: list[tuple[Any, Any]], out: Any) -> None:
    """Gives a hot plan a shortcut. `arguments` are the inputs and results of the call just made,
    each as it was given and as the plan saw it."""
    # One takes as long to build as hundreds of calls save, so an op with many shapes waits.
    # Some calls miss whatever is built, so each further one of a plan waits twice as long.
    doublings = min(_shortcuts_of_planner[site[0]] // _EARLY_SHORTCUTS, _MOST_DOUBLINGS)
    if planned.calls < SHORTCUT_AFTER << doublings + planned.shortcuts_built or observers.count[0]:
        return
    from cubelet.launch.native.shortcuts import Example, build_shortcut

    planned.calls = 0
    planned.shortcuts_built += 1
    _shortcuts_of_planner[site[0]] += 1
    plan, count = planned.plan, len(planned.forms)
    inputs = [Example(*pair) for pair in arguments[:-count]]
    results = [
        Example(*pair, make if out is None else None)
        for pair, make in zip(arguments[-count:], planned.makers, strict=True)
    ]
    deliver = functools.partial(planned.kind.deliver, like=None)
    is_as_made = out is not None or deliver(results[0].given) is results[0].given
    finish = None if is_as_made else deliver
    if shortcut := build_shortcut(plan.run, inputs, results, plan.guards, finish):
        if len(_shortcuts) >= _REMEMBERED_PLANS:
            _shortcuts.clear()
        _shortcuts[site] = (shortcut, *_shortcuts.get(site, ()))[:_SHORTCUTS_OF_A_SITE]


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


def dense_form(device: Device, dtype: DType, shape: Shape) -> Form:
    """The form of a new tensor, as a plan's results have."""
    return plan_allocation(shape, dtype, device)[0]


def widest(dtype: DType, device: Device) -> DType:
    """NumPy's 64-bit default, such as i64 for indices, or its 32-bit twin on a device with none."""
    return dtype if dtype in device.target.dtypes else _NARROWER.get(dtype, dtype)
