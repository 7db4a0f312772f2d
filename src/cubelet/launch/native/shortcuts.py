"""A function of arrays that only allocates and launches, as one builtin.

Its launches are captured once. While the arguments keep their shapes, strides, alignment and
overlap, the same launches serve, with the addresses in their blocks moved.
"""

from __future__ import annotations

import functools
import itertools
import struct
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cubelet.errors import LaunchError
from cubelet.frontend.guards import Guard
from cubelet.ir.host import Slot, slots_of
from cubelet.ir.signature import ALIGNMENT, TensorArgument
from cubelet.ir.types import U64
from cubelet.launch import facts, observers
from cubelet.launch.call import has_addresses, place_of
from cubelet.launch.native import queueing
from cubelet.launch.native.arrays import Array, read_array
from cubelet.launch.native.emitter import Emitter, Unsupported
from cubelet.launch.native.words import Word, negated
from cubelet.launch.observers import Observed
from cubelet.runtime.device import SPARE_BLOCK_BYTES, Device
from cubelet.runtime.pool import Lease, size_class
from cubelet.runtime.tensor import Tensor

Shortcut = Callable[[Sequence[Any], Any], Any]
"""Takes the inputs and `out`. Gives the result, or `False` with nothing done."""

# The code grows with each launch, and past this many the driver's time is what counts.
_MOST_LAUNCHES = 16


class Example(NamedTuple):
    """An argument or a result of one call."""

    given: Any
    seen: Any
    """As the function takes it: a tensor for any kind of array."""
    make: Callable[[], Any] | None = None
    """Gives a new result like this one."""


class _Root(NamedTuple):
    """Memory that launches have views of."""

    address: Word
    example_address: int
    buffer: Callable[[], Word]


def build_shortcut(
    run: Callable[..., Any],
    inputs: Sequence[Example],
    results: Sequence[Example],
    guards: Sequence[Guard],
    deliver: Callable[[Any], Any] | None,
) -> Shortcut | None:
    """For calls like `run(*inputs, *results)`, which is not carried out; `None` if there can be
    none. A result with no `make` is `out`. Each new one goes through `deliver`."""
    examples = [*inputs, *results]
    # Two arguments may share an owner, so each gets one that tells its views from the other's.
    values = [_owned_by(one, one.seen) for one in examples]
    launches: list[Observed] = []
    try:
        with observers.observing(launches.append, withholds=True):
            run(*values)
    except LaunchError:  # It reads a tensor back.
        return None
    code = Emitter()
    try:
        code.require(0 < len(launches) <= _MOST_LAUNCHES)
        writer = _Shortcut(code, launches[0].device)
        writer.read_arguments(inputs, results[0] if results[0].make is None else None)
        queueing.require_guards(code, guards)
        arrays = [writer.make(one, one.make) if one.make else code.argument(1) for one in results]
        for launch in [writer.prepare(launch) for launch in launches]:
            queueing.queue(code, launch)
    except Unsupported:
        return None
    if deliver:
        arrays = [code.call_python(deliver, array) for array in arrays]
    return code.finish(arrays[0] if len(arrays) == 1 else code.new_tuple(arrays))


def _owned_by(owner: Example, value: Any) -> Any:
    is_tensor = isinstance(value, Tensor)
    return Tensor(value.form, value.address, value.buffer, owner) if is_tensor else value


class _Shortcut:
    """It keeps no example alive."""

    def __init__(self, code: Emitter, device: Device) -> None:
        self._code, self._device = code, device
        self._roots: dict[int, _Root] = {}
        """By the `id` of the example's owner."""
        self._given: list[tuple[Array, facts.Placed]] = []
        self._borrowed: list[Word] = []
        queueing.require_unobserved(code)
        queueing.require_no_fault(code, device)

    def read_arguments(self, inputs: Sequence[Example], out: Example | None) -> None:
        code, sequence = self._code, self._code.argument(0)
        code.require_type(sequence, tuple)
        code.require(code.api("PyTuple_Size", sequence) == len(inputs))
        for position, example in enumerate(inputs):
            value = code.api("PyTuple_GetItem", sequence, position)
            if isinstance(example.seen, Tensor):
                self._read_given(value, example)
            else:
                self._require_equal(value, example.given)
        if out is None:
            code.require(code.argument(1) == code.object(None))
        else:
            code.require(self._read_given(code.argument(1), out).writable)
        for (first, was_first), (second, was_second) in itertools.combinations(self._given, 2):
            a, b = first.placed, second.placed
            if facts.alias(was_first, was_second):
                distance = code.number(was_first.address - was_second.address)
                code.require(facts.alias(a, b) & (a.address - b.address == distance))
            else:
                code.require(negated(facts.alias(a, b)))

    def _require_equal(self, value: Word, example: Any) -> None:
        code = self._code
        code.require_type(value, type(example))
        if isinstance(example, int | np.integer | np.bool_):
            equal = 2  # Py_EQ
            same = code.api(
                "PyObject_RichCompareBool", value, code.object(example), equal, gives="i32"
            )
            code.require(same == 1)
        elif example is not None:
            # By its bits, which tell the two zeros apart.
            code.require(isinstance(example, float | np.generic))
            real = code.call("double", "PyFloat_AsDouble", value.value)
            (bits,) = struct.unpack("q", struct.pack("d", example))
            code.require(code.word(code.cast("bitcast", real, "i64")) == code.number(bits))

    def _read_given(self, value: Word, example: Example) -> Array:
        code, array = self._code, self._read(value, example)
        self._given.append((array, place_of(example.seen)))
        if hasattr(example.given, "requires_grad"):
            is_tracked = code.attribute(value, "requires_grad") != code.object(False)
            is_recording = sys.modules["torch"].is_grad_enabled
            code.when(
                is_tracked,
                lambda: code.require(code.call_python(is_recording) == code.object(False)),
                tuple,
            )
        return array

    def _read(self, value: Word, example: Example) -> Array:
        code, tensor = self._code, example.seen
        array = read_array(code, value, example.given, tensor.form)
        (now, address, *_), then = array.placed, place_of(tensor).geometry
        pairs = zip((*now.shape, *now.strides), (*then.shape, *then.strides), strict=True)
        # An offset in a binding is no address to move: the block holds numbers made from it.
        mask = ALIGNMENT - 1 if has_addresses(self._device) else -1
        pairs_and_address = (*pairs, (address & mask, tensor.address & mask))
        code.require(facts.every(word == code.number(number) for word, number in pairs_and_address))
        if isinstance(example.given, Tensor):
            buffer = functools.partial(code.attribute, value, "buffer")
        else:
            buffer = functools.partial(code.object, None)
            self._borrowed.append(value)
        self._roots[id(example)] = _Root(address, tensor.address, buffer)
        return array

    def make(self, example: Example, make: Callable[[], Any]) -> Word:
        made = self._code.call_python(make)
        self._read(made, example)
        return made

    def _root_of(self, tensor: Tensor, launch: Observed) -> _Root:
        code, owner = self._code, tensor.owner
        if id(owner) not in self._roots:
            # A temporary is made anew for each call, so a launch must be the first to fill it.
            if not isinstance(owner, Lease) or any(one.owner is owner for one in launch.reads):
                raise Unsupported
            size = size_class(owner.buffer.nbytes)
            lease = code.call_python(functools.partial(self._device.pool.lease, size))
            buffer = code.attribute(lease, "buffer")
            address = code.api("PyLong_AsLongLong", code.attribute(buffer, "address"))
            self._roots[id(owner)] = _Root(address, owner.buffer.address, lambda: buffer)
        return self._roots[id(owner)]

    def prepare(self, launch: Observed) -> queueing.Ready:
        code, variant, (_, example_block, grid, _) = self._code, launch.variant, launch.dispatch
        kernel, layout = variant.compiled.kernel, variant.compiled.layout
        code.require(launch.device is self._device)
        queueing.require_guards(code, variant.trace.traced.guards)
        arguments = kernel.signature.arguments
        positions = [k for k, one in enumerate(arguments) if isinstance(one, TensorArgument)]
        tensors = dict(zip(positions, launch.tensors, strict=True))
        roots = {position: self._root_of(tensor, launch) for position, tensor in tensors.items()}
        words = queueing.status_address(code, self._device) if variant.can_report else None

        block = code.stack(layout.size + SPARE_BLOCK_BYTES)
        template = code.address_of(np.frombuffer(example_block, np.uint8))
        code.api("memcpy", block, template, layout.size)
        fixed = [*kernel.grid, *kernel.assumptions]
        for value, dtype, offset in layout.fields if has_addresses(self._device) else ():
            if value == Slot("status") and words is not None:
                code.store(block, offset, words.value)
            elif isinstance(value, Slot) and value.kind == "address" and dtype is U64:
                root = roots[value.argument]
                distance = tensors[value.argument].address - root.example_address
                code.store(block, offset, (root.address + code.number(distance)).value)
            else:
                fixed.append(value)
        code.require(all(slot.kind != "address" for value in fixed for slot in slots_of(value)))

        def buffers() -> list[Word]:
            each = range(len(arguments))
            return [roots[k].buffer() if k in roots else code.object(None) for k in each]

        counts = [code.number(count) for count in grid]
        on_own_stream = facts.every(array.on_own_stream for array, _ in self._given)
        return queueing.Ready(variant, block, counts, words, buffers, self._borrowed, on_own_stream)
