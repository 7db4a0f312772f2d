"""Loads `scheduler.ll`, the native code that spreads launches over threads."""

from __future__ import annotations

import ctypes
import os
import threading
from pathlib import Path
from string import Template

from cubelet.codegen.llvm.machine import Processor, host_processor
from cubelet.errors import DeviceError
from cubelet.passes.widen.lanes import CACHE_LINE
from cubelet.passes.widen.work import WORK_WORTH_A_THREAD
from cubelet.runtime import jit
from cubelet.runtime.locks import after_fork

MOST_PARTS = 64
_MOST_THREADS = 4096
_CONSTANTS = {
    "CACHE_LINE": CACHE_LINE,
    "MOST_PARTS": MOST_PARTS,
    "WORK_WORTH_A_THREAD": WORK_WORTH_A_THREAD,
    "WORK_IN_A_CHUNK": WORK_WORTH_A_THREAD // 4,
    # Long enough to hide the cost of taking a chunk, and short enough to balance the threads.
    "CHUNK_NANOSECONDS": 200_000,
    # How often the caller looks for signals, and for a pool that has become free.
    "ROUND_NANOSECONDS": 20_000_000,
    # About 100 µs: a worker is still awake for the next launch of a Python loop.
    "SPINS": 4096,
    "NAP_MICROSECONDS": 20,
}
_PAUSES = {
    "x86_64": "call void @llvm.x86.sse2.pause()",
    **dict.fromkeys(("aarch64", "arm64"), "call void @llvm.aarch64.hint(i32 1)"),
}

_Launch = ctypes.PYFUNCTYPE(
    ctypes.c_int32, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_uint64
)
_Reset = ctypes.PYFUNCTYPE(None, ctypes.c_int64, ctypes.c_uint64)


class NativeProgram(ctypes.Structure):
    """`%Program`."""

    _fields_ = (
        ("kernel", ctypes.c_void_p),
        ("scratch_bytes", ctypes.c_int64),
        ("lanes", ctypes.c_int64),
        ("most_parts", ctypes.c_int64),
    )


def thread_count() -> int:
    """`CUBELET_NUM_THREADS`, else the number of cores that this process may run on."""
    text = os.environ.get("CUBELET_NUM_THREADS")
    if not text:
        if hasattr(os, "sched_getaffinity"):
            return len(os.sched_getaffinity(0))
        return os.cpu_count() or 1
    if not text.isdecimal() or not 1 <= int(text) <= _MOST_THREADS:
        raise DeviceError(
            f"CUBELET_NUM_THREADS must be a whole number from 1 to {_MOST_THREADS}, not {text!r}"
        )
    return int(text)


def module_text(processor: Processor) -> str:
    pause = _PAUSES.get(processor.triple.partition("-")[0], "")
    template = Template(Path(__file__).with_suffix(".ll").read_text())
    return template.substitute(_CONSTANTS, PAUSE=pause)


class Scheduler:
    """Workers start when a launch first needs them, and again after a fork."""

    def __init__(self, threads: int) -> None:
        library = jit.load(module_text(host_processor()), ["launch", "reset"])
        self.entry = library["launch"]
        self.launch = _Launch(self.entry)

        # The fork hook holds the library for ever, as the workers need.
        def reset() -> None:
            _Reset(library["reset"])(threads, threading.main_thread().ident)

        reset()
        after_fork(reset)
