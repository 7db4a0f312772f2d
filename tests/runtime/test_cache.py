import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from cubelet.errors import CubeletError
from cubelet.runtime import cache


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CUBELET_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_builds_once_for_each_key():
    assert cache.cached(["a", b"b"], lambda: b"first") == b"first"
    assert cache.cached(["a", b"b"], lambda: b"second") == b"first"
    assert cache.cached(["ab", b""], lambda: b"") == b""
    assert cache.cached(["ab", b""], lambda: b"again") == b""


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"?"]
)
def test_a_damaged_entry_is_rebuilt(folder, damage):
    cache.store(["key"], b"code")
    (path,) = entries(folder)
    path.write_bytes(damage(path.read_bytes()))
    assert cache.cached(["key"], lambda: b"code") == b"code"
    assert cache.load(["key"]) == b"code"


def test_an_entry_under_another_name_is_not_taken(folder):
    cache.store(["a"], b"of a")
    (first,) = entries(folder)
    cache.store(["b"], b"of b")
    (second,) = set(entries(folder)) - {first}
    second.write_bytes(first.read_bytes())
    assert cache.load(["b"]) is None


def test_it_is_bounded_and_keeps_what_is_used(folder, monkeypatch):
    monkeypatch.setenv("CUBELET_CACHE_MB", "1")
    cache.store(["favourite"], b"x")
    for number in range(300):
        cache.store([str(number)], bytes(10_000))
        assert cache.load(["favourite"]) == b"x"
    assert 1 << 19 < cache.usage().nbytes <= 1 << 20
    (folder / "mine").write_text("not Cubelet's")
    cache.clear()
    assert entries(folder) == [folder / "mine"]


def test_a_size_of_zero_turns_it_off_and_nonsense_is_refused(folder, monkeypatch):
    monkeypatch.setenv("CUBELET_CACHE_MB", "0")
    assert cache.cached(["key"], lambda: b"code") == b"code"
    assert not folder.exists()
    monkeypatch.setenv("CUBELET_CACHE_MB", "lots")
    with pytest.raises(CubeletError, match="CUBELET_CACHE_MB"):
        cache.load(["key"])


def test_it_is_private(folder):
    cache.store(["key"], b"code")
    (root,) = folder.iterdir()
    assert stat.S_IMODE(root.stat().st_mode) == 0o700
    root.chmod(0o777)
    with pytest.warns(RuntimeWarning, match="other users"):
        assert cache.load(["key"]) is None


def test_a_folder_that_cannot_be_made_costs_only_speed(folder):
    folder.write_text("a file is in the way")
    assert cache.cached(["key"], lambda: b"code") == b"code"


def test_a_full_disk_costs_only_speed(folder, monkeypatch):
    def fill_up(path, data):
        path.write_text("part")
        raise OSError(28, os.strerror(28))

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    assert cache.cached(["key"], lambda: b"code") == b"code"
    assert entries(folder) == []


KILLED_WRITERS = """
import os, random, signal, time
from cubelet.runtime import cache

def value(key):
    return bytes([key]) * (key * 1000)

def use(keys):
    for key in keys:
        if cache.cached([str(key)], lambda: value(key)) != value(key):
            os._exit(1)

def start():
    child = os.fork()
    while not child:
        use(random.sample(range(60), 60))
    return child

children, rng = [start() for _ in range(8)], random.Random(0)
for turn in range(200 + 8):
    time.sleep(rng.random() / 500)
    victim = children.pop(rng.randrange(len(children)))
    os.kill(victim, signal.SIGKILL)
    assert os.waitpid(victim, 0)[1] == signal.SIGKILL
    children += [start()] if turn < 200 else []
use(range(60))
cache.store(["last"], b"usable")
assert cache.load(["last"]) == b"usable"
"""


def test_eight_processes_killed_200_times_leave_it_right(monkeypatch):
    monkeypatch.setenv("CUBELET_CACHE_MB", "1")  # Less than they need, so they never stop writing.
    subprocess.run([sys.executable, "-c", KILLED_WRITERS], check=True, timeout=100)
