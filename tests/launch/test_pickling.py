import os
import pickle
import subprocess
import sys

import numpy as np

import cubelet as cb
from examples.heat import diffuse

SENDER = """
import pickle, sys
import cubelet as cb

OFFSET = 3

@cb.func
def clipped(value):
    if value > 4:
        return 4
    return value

@cb.kernel
def shift(x: cb.Tensor[cb.i32]):
    x[cb.ABSOLUTE_POS] = clipped(x[cb.ABSOLUTE_POS] + OFFSET)

sys.stdout.buffer.write(pickle.dumps(shift.over(3)))
"""


def test_an_importable_kernel_goes_by_name():
    assert pickle.loads(pickle.dumps(diffuse)) is diffuse


def test_a_scripts_kernel_runs_where_its_file_is_missing(tmp_path):
    script = tmp_path / "sender.py"
    script.write_text(SENDER)
    sent = subprocess.run([sys.executable, script], capture_output=True, check=True).stdout
    script.unlink()
    x = np.arange(3, dtype=np.int32)
    pickle.loads(sent)(x)
    assert x.tolist() == [3, 4, 4]


def test_a_kernel_sent_twice_is_compiled_once_unless_it_has_changed():
    value = 1

    @cb.kernel(checked=False)
    def store(out):
        out[0] = value

    first = pickle.loads(pickle.dumps(store))
    assert pickle.loads(pickle.dumps(store)) is first
    assert not first.options.checked
    value, out = 2, np.zeros(2, np.int32)
    first[1, 1](out)
    pickle.loads(pickle.dumps(store))[1, 1](out[1:])
    assert out.tolist() == [1, 2]


RERUN = """
import sys
import numpy as np
import cubelet as cb
from cubelet.runtime import cache

built = []
store = cache.store
cache.store = lambda *args: (built.append(args), store(*args))
AMOUNT = int(sys.argv[1])

@cb.kernel
def add(x):
    x[cb.ABSOLUTE_POS] += AMOUNT

x = np.zeros(4, np.int32)
add.over(4)(x)
print(x[0], bool(built))
"""


def test_a_second_process_compiles_only_what_has_changed(tmp_path):
    script = tmp_path / "rerun.py"
    script.write_text(RERUN)
    environment = os.environ | {"CUBELET_CACHE_DIR": str(tmp_path)}
    lines = [
        subprocess.check_output([sys.executable, script, amount], env=environment, text=True)
        for amount in "112"
    ]
    assert lines == ["1 True\n", "1 False\n", "2 True\n"]
