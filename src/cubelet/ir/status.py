"""The status words, through which kernels report faults and print: their format and decoder.

| u32 words      | Meaning                                                                      |
|----------------|------------------------------------------------------------------------------|
| `FLAGS`        | `FAULTED`, `PRINTED` and `DROPPED`: zero while there is nothing to read      |
| `LOG_USED`     | The words of the log that units have asked for; it may pass `LOG_WORDS`      |
| `STOPPED`      | The complement of a program that has faulted, which ends its waiting loops   |
| `MAILBOX`      | Zero, or one more than a count that a kernel has sent to the host            |
| `FAULT` and up | The record of the first fault                                                |
| `LOG` and up   | One record for each printed line, up to the first that is zero               |

A record is a site, the program's number, and the values, low word first. A site counts from one
in the kernel's `reports`. Zeroing the words that `words_in_use` counts makes them ready again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cubelet.errors import KernelFault, Location
from cubelet.ir.core import Kernel, Report
from cubelet.ir.types import BOOL, DType

FLAGS, LOG_USED, STOPPED, MAILBOX, FAULT, LOG = 0, 1, 2, 3, 4, 256
FAULTED, PRINTED, DROPPED = 1, 2, 4
RECORD_HEADER = 2
STATUS_BYTES = 1 << 18
LOG_WORDS = STATUS_BYTES // 4 - LOG
DROPPED_NOTICE = "[cubelet: the print log was full, and further lines were dropped]"


class Status(NamedTuple):
    fault: KernelFault | None
    lines: list[str]
    """What was printed, one entry for each `print` that ran."""


def words_of(dtype: DType) -> int:
    return 2 if dtype.bits == 64 else 1


def words_in_use(words: Any) -> int:
    """How many words, from the first, kernels may have written. Reads only the first two."""
    return LOG + min(int(words[LOG_USED]), LOG_WORDS)


def render(report: Report, values: Sequence[Any]) -> str:
    """The text of a report with these NumPy scalars. An f32 shows its shortest digits."""
    numbers = (float(str(v)) if isinstance(v, np.float32) else v.item() for v in values)
    return report.template.format(*numbers)


def fault_of(
    kernel_name: str, report: Report, values: Sequence[Any], location: Location | None
) -> KernelFault:
    """The exception for a failed check, whose values are NumPy scalars."""
    assert report.fault is not None
    lines = [f"{render(report, values)}, in kernel {kernel_name!r}"]
    if location:
        location = location.in_user_code()
        lines += location.excerpt()
        while location.caller:
            location = location.caller.in_user_code()
            lines.append(f"  called from {location}")
    return report.fault("\n".join(lines))


def decode(words: Any, kernel_of: Callable[[int], Kernel]) -> Status:
    """Reads a u32 array of the words. `kernel_of` gives the lowered kernel of a program number."""

    def read(start: int) -> tuple[Kernel, Report, list[Any], Location | None, int]:
        kernel = kernel_of(int(words[start + 1]))
        report, dtypes, location = kernel.reports[int(words[start]) - 1]
        values, end = [], start + RECORD_HEADER
        for dtype in dtypes:
            raw = np.array(words[end : end + words_of(dtype)], np.uint32)
            values.append(raw[0] != 0 if dtype is BOOL else raw.view(dtype.dtype)[0])
            end += len(raw)
        return kernel, report, values, location, end

    fault, lines, position, stop = None, [], LOG, words_in_use(words)
    if words[FLAGS] & FAULTED:
        kernel, report, values, location, _ = read(FAULT)
        fault = fault_of(kernel.name, report, values, location)
    while position < stop and words[position]:
        _, report, values, _, position = read(position)
        lines.append(render(report, values))
    if words[FLAGS] & DROPPED:
        lines.append(DROPPED_NOTICE)
    return Status(fault, lines)
