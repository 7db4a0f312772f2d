import numpy as np
import pytest

import cubelet as cb


@cb.kernel
def padded(x, out, default: cb.Comptime[float]):
    out[cb.ABSOLUTE_POS] = x.get(cb.ABSOLUTE_POS - 3, default)


@pytest.mark.parametrize("default", [0.0, -0.0])
def test_only_a_default_of_positive_zero_is_left_to_the_guard(default):
    x, out = np.ones(200, np.float32), np.empty(210, np.float32)
    launch = padded.over(len(out))
    launch(x, out, default)
    assert out.tobytes() == np.pad(x, (3, 7), constant_values=default).tobytes()
    chooses = "f32 = select" in launch.compile(x, out, default, target="ptx").ir
    assert chooses == np.signbit(default)
