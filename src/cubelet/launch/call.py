"""One launch, understood: its shape, its arguments, its device and its signature."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from cubelet.errors import LaunchError
from cubelet.ir.host import HostValue, Slot, evaluate
from cubelet.ir.signature import Argument, ScalarArgument, Signature, TensorArgument
from cubelet.ir.target import Target
from cubelet.ir.types import I32, I64, INDEX, U32
from cubelet.launch import facts
from cubelet.launch.binding import Bound, Number, view_of
from cubelet.runtime import registry
from cubelet.runtime.device import Device, Grid
from cubelet.runtime.strides import as_shape
from cubelet.runtime.tensor import Tensor

_COUNTS = "cube_count"
MOST_UNITS = 1 << 62
_tensor_argument = lru_cache(maxsize=1024)(TensorArgument)
_geometry_of = lru_cache(maxsize=1024)(facts.geometry_of)


class Options(NamedTuple):
    """Those of `@cb.kernel`."""

    checked: bool = True
    fast_math: bool = False
    cluster_dim: Grid = (1, 1, 1)
    orders_tensors: bool = True
    resident_cubes: int = 1


def axes_of(value: Any, name: str, least: int) -> tuple[int, ...]:
    """An int, or up to three, as (x, y, z) with the unused axes left off."""
    try:
        axes = as_shape(value, least)
    except (TypeError, ValueError):
        axes = ()
    if not 1 <= len(axes) <= 3:
        raise LaunchError(
            f"{name} must be an int of at least {least}, or a tuple of up to three, not {value!r}"
        )
    return axes


def padded(axes: tuple[int, ...]) -> Grid:
    x, y, z, *_ = (*axes, 1, 1)
    return x, y, z


class Call:
    """`extent` is the shape of an `over` launch, or else the pair in square brackets."""

    def __init__(self, bound: Bound, is_over: bool, extent: Any) -> None:
        self.bound = bound
        self.is_over = is_over
        self.cube_dim: Grid = (1, 1, 1)
        self.counts_argument: int | None = None
        self.has_copies = False
        self.counts = self._shape_of(extent) if is_over else self._counts_of(extent)
        self.units = facts.units_of(self.counts, self.cube_dim)
        if self.units > MOST_UNITS:
            raise LaunchError(f"a launch of {self.units} units is too large")
        self.tensors = {k: one for k, one in enumerate(bound.arguments) if isinstance(one, Tensor)}
        self.placed = {position: place_of(tensor) for position, tensor in self.tensors.items()}

    @staticmethod
    def _shape_of(extent: Any) -> tuple[int, ...]:
        try:
            return as_shape(extent) or (1,)
        except (TypeError, ValueError):
            raise LaunchError(
                f"over takes a length or a tuple of lengths, none negative, not {extent!r}"
            ) from None

    def _counts_of(self, extent: Any) -> tuple[int, ...]:
        if not isinstance(extent, tuple) or len(extent) != 2:
            raise LaunchError("write the launch as kernel[cube_count, cube_dim](...)")
        self.cube_dim = padded(axes_of(extent[1], "cube_dim", 1))
        counts = view_of(_COUNTS, extent[0])
        if counts is None:
            return axes_of(extent[0], _COUNTS, 0)
        if counts.dtype is not U32 or counts.shape != (3,):
            raise LaunchError(
                "a tensor of cube counts must hold three u32s, and this has "
                f"shape {counts.shape} and type {counts.dtype}"
            )
        if counts is not extent[0]:
            self.bound.borrowed.append(extent[0])
        self.counts_argument = self.bound.add(_COUNTS, counts)
        return (1, 1, 1)

    def device(self) -> Device:
        """Where the tensors live; with none, the default device."""
        homes = {tensor.form.device: position for position, tensor in self.tensors.items()}
        if len(homes) > 1:
            names = self.bound.names
            listed = " and ".join(f"{names[k]!r} is on {home.name}" for home, k in homes.items())
            raise LaunchError(
                f"a launch runs on one device, but {listed}. "
                "Move one with .to_device(...) or cb.asarray(..., device=...)"
            )
        return next(iter(homes), None) or registry.device()

    def signature(self, target: Target, options: Options) -> Signature:
        groups = self._alias_groups()
        arguments: list[Argument] = []
        for position, (name, value) in enumerate(
            zip(self.bound.names, self.bound.arguments, strict=True)
        ):
            if isinstance(value, Number):
                dtype = value.dtype and value.dtype.register
                arguments.append(ScalarArgument(name, dtype))
            else:
                dtype = value.form.dtype
                arguments.append(self._describe(position, groups[position], target))
            if dtype is not None and dtype is not INDEX and dtype not in target.dtypes:
                raise LaunchError(f"argument {name!r} has type {dtype}, which this device lacks")
        ints = [n.value for n in self.bound.arguments if type(n) is Number and n.dtype is INDEX]
        narrow = facts.fits_i32(self.units, ints, list(self.placed.values()))
        if not narrow and I64 not in target.dtypes:
            raise LaunchError(
                "the launch, a tensor or an int argument is too large for 32-bit indices, "
                "and this device has no 64-bit integers"
            )
        return Signature(
            tuple(arguments),
            I32 if narrow else I64,
            over_ndim=len(self.counts) if self.is_over else 0,
            cube_dim=self.cube_dim,
            grid_ndim=3 if self.is_over else len(self.counts),
            oversized_grid=not self.is_over and not facts.within_limits(self.counts, target),
            counts_argument=self.counts_argument,
            cluster_dim=options.cluster_dim,
            checked=options.checked,
            fast_math=options.fast_math,
            orders_tensors=options.orders_tensors,
            resident_cubes=options.resident_cubes,
        )

    def _describe(self, position: int, group: int, target: Target) -> TensorArgument:
        geometry, address, *_ = self.placed[position]
        return _tensor_argument(
            self.bound.names[position],
            self.tensors[position].form.dtype,
            len(geometry.shape),
            None if geometry.unit_axis == facts.NO_AXIS else geometry.unit_axis,
            geometry.contiguous,
            facts.is_aligned(geometry, address, geometry.unit_axis, target),
            group,
        )

    def _alias_groups(self) -> dict[int, int]:
        groups: dict[int, int] = {}
        for position, tensor in self.placed.items():
            joined = {group for k, group in groups.items() if facts.alias(tensor, self.placed[k])}
            if joined:
                groups = {k: min(joined) if old in joined else old for k, old in groups.items()}
            groups[position] = min(joined, default=position)
        return groups

    def check_writes(self, written: Iterable[int]) -> None:
        for position in written:
            name, geometry = self.bound.names[position], self.placed[position].geometry
            if not geometry.contiguous and not facts.elements_are_distinct(geometry):
                raise LaunchError(
                    f"argument {name!r} is written, but it is broadcast or its elements overlap. "
                    "Pass a copy"
                )
            if not self.tensors[position].form.writable:
                raise LaunchError(f"argument {name!r} is written, but it is read-only")

    def copy_overlapped_inputs(self, written: frozenset[int]) -> bool:
        """Replaces each input that must not see this launch's writes. Says whether any was."""
        outputs = [self.placed[position] for position in written]
        replaced = False
        for position, tensor in self.placed.items():
            if position == self.counts_argument:
                overlapped = any(facts.overlap(tensor, output) for output in outputs)
                needs_copy = overlapped or not tensor.geometry.contiguous
            else:
                needs_copy = (self.is_over and position not in written) and any(
                    facts.overlap(tensor, output) and not facts.coincide(tensor, output)
                    for output in outputs
                )
            if needs_copy:
                copy = self.tensors[position].copy()
                self.bound.arguments[position] = self.tensors[position] = copy
                self.placed[position] = place_of(copy)
                self.has_copies = replaced = True
        return replaced

    def read(self, slot: Slot) -> Any:
        """The value of any slot but `status` and `program`."""
        kind, position, axis = slot
        if kind == "count":
            return self.counts[axis] if axis < len(self.counts) else 1
        argument = self.bound.arguments[position]
        if isinstance(argument, Number):
            return argument.value
        if kind == "address":
            return argument.address
        geometry = self.placed[position].geometry
        return (geometry.shape if kind == "shape" else geometry.strides)[axis]

    def holds(self, value: HostValue) -> bool:
        return bool(evaluate(value, self.read) >= 0)


def has_addresses(device: Device) -> bool:
    return device.target.language != "wgsl"


def place_of(tensor: Tensor) -> facts.Placed:
    device, dtype, shape, strides, *_ = tensor.form
    binding = None if has_addresses(device) else id(tensor.buffer)
    return facts.place(_geometry_of(shape, strides, dtype.itemsize), tensor.address, binding)
