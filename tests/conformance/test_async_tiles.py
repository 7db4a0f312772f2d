import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cubelet as cb
from tests.conformance.support import run
from tests.hopper import on_hopper_and_check


def whole_numbers(shape, dtype, seed=0):
    """Small enough for every product and sum to be exact."""
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(dtype)


@cb.kernel
def move_tile(x, y, source, target, mistake=None):
    """Adds its row number to each element on the way."""
    tile = cb.shared_tiles(1, (16, 256 // x.dtype.itemsize), x.dtype)[0]
    loaded = cb.barriers(1, 2 if mistake == "too many arrivals" else 1)[0]
    if cb.UNIT_POS == 0:
        cb.load_tile(tile, x, source, loaded)
    if mistake == "no wait":
        cb.sync_cube()
    else:
        loaded.wait(0)
    for column in range(tile.shape[1]):
        tile[cb.UNIT_POS, column] += cb.UNIT_POS
    cb.sync_cube()
    if cb.UNIT_POS == 0:
        cb.store_tile(tile, y, target)
        if mistake == "early reuse":
            tile[0, 0] = 1


@on_hopper_and_check
@pytest.mark.parametrize("dtype", [cb.i8, cb.bf16, cb.f64])
def test_tiles_are_filled_and_clipped_at_the_edges(device, dtype):
    piece, columns = 16 // dtype.itemsize, 256 // dtype.itemsize
    x, y = whole_numbers((2, 11, 9 * piece), dtype), np.zeros((20, 14 * piece), dtype)
    source = cb.asarray(x, device=device)[:, :, :-1]  # It ends inside a piece.
    target, last = cb.asarray(y, device=device), 13 * piece
    run(move_tile[1, 16], device, source, target[:, :last], (1, -2, -piece), (6, piece))
    tile = np.pad(x[1, :, :-1], ((2, 16), (piece, columns)))[:16, :columns] + np.arange(16)[:, None]
    y[6:, piece:last] = tile[:14, : last - piece]
    assert_array_equal(target.numpy(), y)


@on_hopper_and_check
def test_a_store_never_passes_the_end_of_a_row(device):
    x, y = (cb.zeros((16, 64), cb.f32, device) for _ in range(2))
    with pytest.raises(ValueError, match="multiple of 4, not 63"):
        run(move_tile[1, 16], device, x, y[:, :63], (0, 0), (0, 0))
    assert not y.numpy().any()


@on_hopper_and_check
def test_a_graph_keeps_each_launch_its_own_tensors(device):
    xs = [cb.asarray(whole_numbers((16, 64), "f4", seed), device=device) for seed in range(20)]
    ys = [cb.zeros_like(x) for x in xs]

    def move_all():
        for x, y in zip(xs, ys, strict=True):
            move_tile[1, 16](x, y, (0, 0), (0, 0))

    count = 2 if device.is_software else 20  # Enough for the native launcher to take over.
    del xs[count:], ys[count:]
    for work in (move_all, cb.graph(move_all).replay):
        for y in ys:
            y[...] = 0
        work()
        for x, y in zip(xs, ys, strict=True):
            assert_array_equal(y.numpy(), x.numpy() + np.arange(16)[:, None])


@on_hopper_and_check
@pytest.mark.parametrize(
    ("source", "target", "error", "message"),
    [
        ((0, 1), (0, 0), ValueError, "multiple of 4, not 1"),
        ((0, 0), (0, 2), ValueError, "multiple of 4, not 2"),
        ((0, 0), (-1, 0), IndexError, "stored at index -1"),
    ],
)
def test_a_bad_corner_faults(device, source, target, error, message):
    x = np.ones((16, 64), "f4")
    with pytest.raises(error, match=message):
        run(move_tile[1, 16], device, x, x.copy(), source, target)


@on_hopper_and_check
@pytest.mark.parametrize("part", [np.s_[:, 1:], np.s_[::-1], np.s_[:0]])
def test_a_tensor_that_the_engine_cannot_read_is_refused(device, part):
    x, y = (cb.zeros((16, 64), cb.f32, device) for _ in range(2))
    with pytest.raises(cb.LaunchError, match="multiples of 16 bytes"):
        move_tile[1, 16](x[part], y, (0, 0), (0, 0))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [("no wait", r"load_tile.*reads it before a wait"), ("early reuse", r"store_tile.*writes it")],
)
def test_check_reports_a_tile_that_is_still_in_use(mistake, message):
    x = np.ones((16, 64), "f4")
    with pytest.raises(cb.KernelFault, match=f"(?s)Data race.*{message}"):
        run(move_tile[1, 16], cb.device("check"), x, x.copy(), (0, 0), (0, 0), mistake)


@on_hopper_and_check
def test_a_wait_that_cannot_end_faults(device):
    x = np.ones((16, 64), "f4")
    with pytest.raises(cb.KernelFault, match="phase never ended"):
        run(move_tile[1000, 16], device, x, x.copy(), (0, 0), (0, 0), "too many arrivals")


@cb.kernel
def hand_over(x, out, order):
    """Values pass from the producer to two consumers through one slot."""
    slot = cb.shared((), x.dtype)
    full, empty = cb.barriers(1, 1)[0], cb.barriers(1, 2)[0]

    def produce():
        step = 0
        while order[step] >= 0:
            empty.wait(step - 1)
            slot[()] = x[order[step]]
            full.arrive()
            step += 1

    def consume(consumer):
        for step in range(out.shape[2]):
            if cb.UNIT_POS_GROUP == 0:
                full.wait(step)
                out[cb.CUBE_POS, consumer, step] = slot[()]
                empty.arrive()

    cb.specialise(produce, consume)


@on_hopper_and_check
def test_barriers_order_the_accesses_of_roles(device):
    x, out = np.arange(10, 20, dtype="i4"), np.zeros((2, 2, 5), "i4")
    run(hand_over[2, 384], device, x, out, np.array([3, 1, 4, 1, 5, -1], "i4"))
    assert (out == [13, 11, 14, 11, 15]).all()


@on_hopper_and_check
def test_a_fault_in_the_producer_frees_the_consumers(device):
    order = np.array([3, 1, 99, *[0] * 1997, -1], "i4")
    with pytest.raises(IndexError, match="index 99 is out of bounds"):
        run(hand_over[200, 384], device, np.ones(9, "i4"), np.zeros((200, 2, 2000), "i4"), order)


@cb.kernel
def multiply_twice(a, b, out, turned: cb.Comptime[tuple], mistake=None):
    """`(a @ b) @ b + a @ b`, whose second left factor comes from registers."""
    left = cb.shared_tiles(1, (128, 64) if turned[0] else (64, 128), a.dtype)[0]
    right = cb.shared_tiles(1, (128, 128), b.dtype)[0]
    loaded = cb.barriers(1, 2)[0]
    if cb.UNIT_POS == 0:
        cb.load_tile(left, a, (0, 0), loaded)
        cb.load_tile(right, b, (0, 0), loaded)
    loaded.wait(0)
    left, right = (x.T if flag else x for x, flag in zip((left, right), turned, strict=True))
    if mistake == "part of a group" and cb.UNIT_POS < 64:
        cb.sync_group()
    if mistake == "own tiles":
        right = right.band(cb.PLANE_POS // 8, 128)
    first = cb.group_mma(left, right)
    if mistake == "early reuse":
        left[0, 0] = 1
    first = cb.group_wait(first, pending=int(mistake == "left pending"))
    total = cb.group_wait(cb.group_mma(first.cast(a.dtype), right, first))
    rows, columns = cb.group_coordinates(128)
    for row, values in zip(rows, total.rows, strict=True):
        for column, value in zip(columns, values, strict=True):
            out[row, column] = value


@on_hopper_and_check
@pytest.mark.parametrize(("dtype", "turned"), [(cb.f16, (0, 1)), (cb.bf16, (1, 0))])
def test_groups_multiply_tiles_and_registers(device, dtype, turned):
    a, b = whole_numbers((64, 128), "f4"), whole_numbers((128, 128), "f4", 1)
    stored = [(x.T if t else x).astype(dtype, "C") for x, t in zip((a, b), turned, strict=True)]
    out = np.zeros((64, 128), "f4")
    run(multiply_twice[1, 128], device, *stored, out, turned)
    assert_array_equal(out, a @ b @ b + a @ b)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        ("left pending", cb.KernelFault, "before `cb.group_wait`"),
        ("early reuse", cb.KernelFault, "(?s)group_mma.*writes it before a wait"),
        ("part of a group", cb.CompileError, "all 128 units of a group"),
        ("own tiles", cb.CompileError, "the same tiles"),
    ],
)
def test_mistakes_with_products_are_reported(mistake, error, message):
    a, b, out = np.ones((64, 128), "f2"), np.ones((128, 128), "f2"), np.ones((64, 128), "f4")
    with pytest.raises(error, match=message):
        run(multiply_twice[1, 128], cb.device("check"), a, b, out, (0, 0), mistake)


@pytest.mark.parametrize("target", ["wgsl", "spirv", "llvm", "ptx"])
def test_other_targets_name_the_missing_feature(target):
    x = np.ones((16, 64), "f4")
    with pytest.raises(cb.CompileError, match="the feature 'tile_copy'"):
        move_tile[1, 16].compile(x, x.copy(), (0, 0), (0, 0), target=target)
