"""Whatever a kernel read from outside, the next launch sees its new value."""

import dataclasses
import functools
import os
import types

import numpy as np
import pytest

import cubelet as cb

OFFSET = 1


@dataclasses.dataclass(slots=True)
class Slotted:
    value: int = 1


class Settings:
    shared = 1

    def __init__(self):
        self.value = 1
        self.nested = {"rows": [[1]], "slotted": Slotted()}

    @property
    def doubled(self):
        return self.value * 2

    def method(self):
        return self.shared

    def __len__(self):
        return self.value


def plain_reader():
    return OFFSET


def reads_through(settings):
    return settings.nested["slotted"].value + settings.nested["rows"][0][0]


def world():
    module = types.ModuleType("settings")
    module.value = 1
    return types.SimpleNamespace(
        settings=Settings(), module=module, table=np.ones(3, np.int32), items=[1], names={1}
    )


def change_everything(w, monkeypatch):
    w.settings.value = w.module.value = 5
    w.settings.nested["rows"][0][0] = w.settings.nested["slotted"].value = 6
    w.table[:] = 7
    w.items.append(8)
    w.names.add(9)
    monkeypatch.setenv("CUBELET_TEST_NUMBER", "12")
    monkeypatch.setattr(Settings, "shared", 10)
    monkeypatch.setitem(globals(), "OFFSET", 11)


READS = {
    "global": lambda w, i: OFFSET,
    "global of a plain helper": lambda w, i: plain_reader(),
    "attribute": lambda w, i: w.settings.value,
    "class attribute": lambda w, i: w.settings.shared + Settings.shared,
    "property": lambda w, i: w.settings.doubled,
    "method": lambda w, i: w.settings.method(),
    "special method": lambda w, i: len(w.settings),
    "slot": lambda w, i: w.settings.nested["slotted"].value,
    "nested container": lambda w, i: w.settings.nested["rows"][0][0],
    "object read by CPython": lambda w, i: reads_through(w.settings),
    "partial": lambda w, i: functools.partial(reads_through, w.settings)(),
    "fields read by a library": lambda w, i: dataclasses.astuple(w.settings.nested["slotted"])[0],
    "vars": lambda w, i: vars(w.settings)["value"],
    "getattr": lambda w, i: getattr(w.module, "value"),  # noqa: B009
    "module attribute": lambda w, i: w.module.value,
    "array": lambda w, i: w.table[i],
    "array method": lambda w, i: w.table.sum(),
    "environment": lambda w, i: int(os.environ.get("CUBELET_TEST_NUMBER", 1)),
    "list": lambda w, i: sum(w.items),
    "set": lambda w, i: i + 9 in w.names,
}


@pytest.mark.parametrize("name", READS)
def test_a_changed_capture_is_seen(name, monkeypatch):
    w, read = world(), cb.func(READS[name])

    @cb.kernel
    def store(out):
        out[0] = read(w, cb.ABSOLUTE_POS)

    out = cb.zeros(1, cb.i32, "check")
    store.over(1)(out)
    before = out.item()
    assert before == read(w, 0)
    change_everything(w, monkeypatch)
    store.over(1)(out)
    assert out.item() == read(w, 0) != before


def test_a_helper_patched_in_place_is_seen():
    def helper(v):
        return v + 1

    def edited(v):
        return v + 2

    @cb.kernel
    def store(out):
        out[0] = helper(cb.ABSOLUTE_POS)

    out = cb.zeros(1, cb.i32, "check")
    store.over(1)(out)
    helper.__code__ = edited.__code__
    store.over(1)(out)
    assert out.item() == 2


def stored(helper):
    @cb.kernel
    def store(out):
        out[0] = helper()

    def launch():
        store.over(1)(out := np.zeros(1, np.float32))
        return out[0]

    return launch


@pytest.mark.parametrize("library", ["cubelet", "torch"])
@pytest.mark.parametrize(
    "read",
    [
        lambda t: float(t[0]),
        lambda t: (t * 2).tolist()[0],
        lambda t: np.asarray(t).sum(),
        lambda t: np.from_dlpack(t)[0],
    ],
)
def test_a_helper_cannot_read_a_captured_tensor(library, read):
    import torch

    held = [torch.ones(3) if library == "torch" else cb.full(3, 1.0, device="cpu")]
    with pytest.raises(cb.CompileError, match="only captured"):
        stored(lambda: read(held[0]))()
    assert stored(lambda: len(held[0]) + held[0].shape[0])() == 6


def test_a_helper_may_read_the_sizes_of_a_torch_module():
    import torch

    class Block(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(3, 4)

        def width(self):
            return self.layer.weight.size(0) + torch.arange(3).tolist()[-1]

    block = Block()
    launch = stored(block.width)
    assert launch() == 6
    block.layer = torch.nn.Linear(3, 7)
    assert launch() == 9
    block.layer.weight.data = torch.ones(1, 3)
    assert launch() == 3


def test_all_that_a_helper_may_read_of_a_torch_tensor_is_watched():
    import torch

    weight = torch.ones(2, 2)
    weight.scale = 10
    launch = stored(lambda: weight.scale + weight.element_size() * weight.stride(0))
    assert launch() == 18
    weight.scale = 20
    assert launch() == 28
    weight.data = weight.data.half()
    assert launch() == 24
    weight.t_()
    assert launch() == 22
