"""Runs a kernel whose units are independent in CPython, one unit after another."""

import math
from types import SimpleNamespace

import numpy as np

from cubelet.ir.types import DTYPES, as_dtype


class Tensor:
    """An array whose loads widen, whose stores narrow, and whose indices are never negative."""

    def __init__(self, array):
        self.array = array
        self.dtype = as_dtype(array.dtype)

    def __len__(self):
        return len(self.array)

    def _checked(self, index):
        if min(index if isinstance(index, tuple) else (index,)) < 0:
            raise IndexError(index)
        return index

    def __getitem__(self, index):
        if isinstance(index, slice):
            return Tensor(self.array[index])
        return self.dtype.register(self.array[self._checked(index)])

    def __setitem__(self, index, value):
        self.array[self._checked(index)] = self.dtype(value)

    def get(self, index, default):
        return self[index] if 0 <= index < len(self) else self.dtype.register(default)


def _atomic_add(tensor, index, value):
    tensor[index] += value


def run_in_cpython(program, arguments):
    cb = SimpleNamespace(
        **DTYPES,
        func=lambda function: function,
        unroll=lambda values: values,
        select=lambda condition, a, b: a if condition else b,
        local=lambda shape, dtype: Tensor(np.zeros(shape, dtype.dtype)),
        atomic_add=_atomic_add,
        position=lambda: divmod(cb.ABSOLUTE_POS, program.shape[-1]),
    )
    names = {"cb": cb, "np": np}
    exec(program.source, names)
    arguments = [Tensor(a) if isinstance(a, np.ndarray) else a for a in arguments]
    with np.errstate(all="ignore"):
        for cb.ABSOLUTE_POS in range(math.prod(program.shape)):
            cb.CUBE_POS, cb.UNIT_POS = cb.position()
            names["kernel"](*arguments)
