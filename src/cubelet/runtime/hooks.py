"""What tensors need from the layers above them, which fill these in when they are imported."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cubelet.runtime.tensor import Tensor

copy: Callable[[Tensor, Tensor], None]
"""`copy(source, target)` on one device, for two tensors of one shape and dtype."""

assign: Callable[[Tensor, Any], None]
"""`assign(view, value)` carries out `tensor[key] = value`."""


class _Launches(threading.local):
    are_withheld = False
    """This thread is capturing a graph, so tensors do not yet hold what its launches write."""


launches = _Launches()
