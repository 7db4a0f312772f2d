"""Runs a kernel on any device with NumPy arrays for arguments."""

import dataclasses

import numpy as np

import cubelet as cb


def run(launch, device, /, *args, **named):
    """Copies the arrays among the arguments to `device`, launches, syncs, and copies them back.

    Arrays inside tuples, lists and dataclasses count. An array given twice is one tensor. The
    arrays hold what the kernel left in them even when it faults.
    """
    copies = {}

    def moved(value):
        if isinstance(value, np.ndarray):
            if id(value) not in copies:
                copies[id(value)] = value, cb.asarray(value.copy(), device=device)
            return copies[id(value)][1]
        if isinstance(value, tuple | list):
            return getattr(type(value), "_make", type(value))(map(moved, value))
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = {f.name: moved(getattr(value, f.name)) for f in dataclasses.fields(value)}
            return dataclasses.replace(value, **fields)
        return value

    try:
        launch(*moved(args), **{name: moved(value) for name, value in named.items()})
        device.sync()
    finally:
        for array, tensor in copies.values():
            if array.flags.writeable:
                array[...] = tensor.numpy()
