"""The ops of `ir.async_ops`: `cp.async`, `mbarrier`, the tensor memory accelerator and `wgmma`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property

from cubelet.codegen.llvm.ptx_planes import PtxPlanes
from cubelet.codegen.llvm.writer import Value, constant
from cubelet.ir import async_ops, ops
from cubelet.ir.async_ops import (
    GROUP_DEPTH,
    GROUP_DIM,
    PANEL_BYTES,
    PIECE_BYTES,
    SWIZZLED_ROWS,
    Operand,
    Product,
    TensorMap,
    TileCopy,
)
from cubelet.ir.core import Effect, Kernel, Op
from cubelet.ir.fold import constant_of

MAP_BYTES, MAP_ALIGNMENT = 128, 64
_BARRIER_BYTES = 8
_NAP_NANOSECONDS = 20_000
_NANOSECONDS_TO_MILLISECONDS = 20  # A shift, and near enough.
# The high word of a matrix descriptor: the 128-byte swizzle, and the stride of each eight rows.
_DESCRIPTOR_HIGH = 1 << 30 | SWIZZLED_ROWS * PANEL_BYTES // PIECE_BYTES
_WORDS_OF_A = 4
_TILE_OPS = {async_ops.LOAD_TILE, async_ops.STORE_TILE, async_ops.GROUP_MMA}
_PROXY_FENCE = "fence.proxy.async.shared::cta;"


def tensor_maps(kernel: Kernel) -> list[TensorMap]:
    """Those that follow the block among the entry's parameters, in order."""
    copies = (op.attr for op in kernel.body.walk() if type(op.attr) is TileCopy)
    return list(dict.fromkeys(copy.tensor for copy in copies))


def _last_stores_to_tiles(kernel: Kernel) -> set[Op]:
    """The last of each run of them. The copy engine and the tensor cores need a fence to see it."""
    everything = list(kernel.body.walk())
    tiles = {a.attr for op in everything if op.code in _TILE_OPS for a in op.args[:2]}
    found: set[Op] = set()
    for region in (kernel.body, *(region for op in everything for region in op.regions)):
        effects = [op for op in region.ops if op.code.effect is not Effect.PURE]
        stores = [op.code in (ops.STORE, ops.STORE_WIDE) and op.attr in tiles for op in effects]
        runs = zip(effects, stores, [*stores[1:], False], strict=False)
        found.update(op for op, is_store, goes_on in runs if is_store and not goes_on)
    return found


def _listed(first: int, count: int) -> str:
    return "{" + ", ".join(f"${first + k}" for k in range(count)) + "}"


def _step_offset(operand: Operand, step: int, itemsize: int) -> int:
    """The bytes from the start of a factor to its part in one instruction."""
    if operand.is_turned:
        return step * GROUP_DEPTH * PANEL_BYTES
    panel, within = divmod(step * GROUP_DEPTH * itemsize, PANEL_BYTES)
    return panel * operand.pitch + within


class PtxAsync(PtxPlanes):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.is_specific = False
        """Whether the code runs on this very architecture alone."""
        self.registers = 0
        """How many each unit must start with; zero for any number."""
        self._codes = {op.code for op in kernel.body.walk()}
        self._maps = tensor_maps(kernel) if async_ops.LASTING & self._codes else []
        self._fenced = _last_stores_to_tiles(kernel) if _TILE_OPS & self._codes else set()

    def op_store(self, op: Op, offset: Value, guard: Value, value: Value) -> None:
        super().op_store(op, offset, guard, value)
        if op in self._fenced:
            self._order(_PROXY_FENCE)

    def op_store_wide(self, op: Op, offset: Value, guard: Value, *values: Value) -> None:
        super().op_store_wide(op, offset, guard, *values)
        if op in self._fenced:
            self._order(_PROXY_FENCE)

    def _order(self, template: str, *operands: Value) -> None:
        self.inline(template, [], *operands, ordered=True)

    def map_parameters(self) -> list[str]:
        form = f'ptr byval([{MAP_BYTES} x i8]) align {MAP_ALIGNMENT} "nvvm.grid_constant"'
        return [f"{form} %map{k}" for k in range(len(self._maps))]

    def finish_async_work(self) -> None:
        """A cube's shared memory must outlive the stores that read it, and its cluster's use."""
        if async_ops.STORE_TILE in self._codes:
            self._order("cp.async.bulk.wait_group.read 0;")
        if async_ops.INIT_BARRIERS in self._codes:
            self._sync_cluster()

    def _sync_cluster(self) -> None:
        if self.kernel.signature.cluster_dim != (1, 1, 1):
            self._order("barrier.cluster.arrive; barrier.cluster.wait;")

    def op_copy_async(self, op: Op, to: Value, source: Value, writes: Value, reads: Value) -> None:
        size = op.attr * op.args[0].attr.dtype.itemsize
        read = self.select(reads, constant("i32", size), constant("i32", 0))
        level = "cg" if size == PIECE_BYTES else "ca"
        copy = f"cp.async.{level}.shared.global [$0], [$1], {size}, $2;"
        if constant_of(op.args[2]):
            return self._order(copy, to, source, read)
        return self._order(f"@$3 {copy}", to, source, read, writes)

    def op_commit_copies(self, op: Op) -> None:
        self._order("cp.async.commit_group;")

    def op_wait_copies(self, op: Op) -> None:
        self._order(f"cp.async.wait_group {op.attr};")

    def op_init_barriers(self, op: Op, first: Value) -> None:
        count, arrivals = op.attr

        def initialise() -> list[Value]:
            for offset in range(0, count * _BARRIER_BYTES, _BARRIER_BYTES):
                self._order(f"mbarrier.init.shared::cta.b64 [$0+{offset}], {arrivals};", first)
            self._order("fence.mbarrier_init.release.cluster;")
            self._order(_PROXY_FENCE)
            return []

        self.if_else(self.compare("icmp eq", self.special_register("tid.x"), 0), initialise, list)
        self._sync_cluster()

    def op_arrive(self, op: Op, barrier: Value) -> None:
        if op.attr == 1:
            return self._order("mbarrier.arrive.shared::cta.b64 _, [$0];", barrier)
        arrivals = (
            f"mapa.shared::cluster.u32 at, $0, {rank}; mbarrier.arrive.shared::cluster.b64 _, [at];"
            for rank in range(op.attr)
        )
        return self._order(f"{{ .reg .b32 at; {' '.join(arrivals)} }}", barrier)

    def op_test_barrier(self, op: Op, barrier: Value, parity: Value) -> Value:
        template = f"mbarrier.try_wait.parity.shared::cta.b64 $0, [$1], $2, {_NAP_NANOSECONDS};"
        return self.inline(template, ["i1"], barrier, parity, ordered=True)[0]

    def op_milliseconds(self, op: Op) -> Value:
        (now,) = self.inline("mov.u64 $0, %globaltimer;", ["i64"], ordered=True)
        return self.cast("trunc", self.binary("lshr", now, _NANOSECONDS_TO_MILLISECONDS), "i32")

    def _boxes(self, copy: TileCopy, tile: Value, rest: Sequence[Value]) -> Iterator[list[Value]]:
        """For each instruction: the address in the tile, the map, and the coordinates."""
        *outer, row, column = rest[: copy.tensor.ndim]
        if copy.cubes > 1:
            first = self.binary("mul", self.special_register("cluster.ctarank"), copy.tensor.rows)
            row = self.binary("add", row, first)
            tile = self.binary("add", tile, self.binary("mul", first, PANEL_BYTES))
        tensor = Value("ptr", f"%map{self._maps.index(copy.tensor)}")
        for panel in range(copy.panels):
            left = self.binary("add", column, panel * PANEL_BYTES // copy.tensor.dtype.itemsize)
            yield [self.binary("add", tile, panel * copy.pitch), tensor, left, row, *outer[::-1]]

    def op_load_tile(
        self, op: Op, tile: Value, tensor: Value, barrier: Value, *rest: Value
    ) -> None:
        copy: TileCopy = op.attr
        size, ndim = copy.rows * copy.panels * PANEL_BYTES, copy.tensor.ndim
        self._order(f"mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], {size};", barrier)
        name = f"cp.async.bulk.tensor.{ndim}d.shared::cluster.global.mbarrier::complete_tx::bytes"
        operands = f"[$1], [$2, {_listed(3, ndim)}], [$0]"
        template = f"{name} {operands};"
        if copy.cubes > 1:
            self.is_specific |= "group_mma" in self.kernel.target.features
            everyone = f".reg .b16 cubes; mov.b16 cubes, {(1 << copy.cubes) - 1};"
            template = f"{{ {everyone} {name}.multicast::cluster {operands}, cubes; }}"
        for box in self._boxes(copy, tile, rest):
            self._order(template, barrier, *box)

    def op_store_tile(self, op: Op, tile: Value, tensor: Value, guard: Value, *rest: Value) -> None:
        ndim = op.attr.tensor.ndim
        name = f"cp.async.bulk.tensor.{ndim}d.global.shared::cta.bulk_group"

        def store() -> list[Value]:
            for box in self._boxes(op.attr, tile, rest):
                self._order(f"{name} [$1, {_listed(2, ndim)}], [$0];", *box)
            return []

        self.if_else(guard, store, list)
        self._order("cp.async.bulk.commit_group;")

    def op_wait_stores(self, op: Op) -> None:
        self._order(f"cp.async.bulk.wait_group.read {op.attr};")

    @cached_property
    def _group(self) -> Value:
        """The shuffle lets the driver keep all that follows from it in the warp's own registers."""
        with self.at_entry():
            group = self.binary("udiv", self.special_register("tid.x"), GROUP_DIM)
            template = "shfl.sync.idx.b32 $0, $1, 0, 31, -1;"
            return self.inline(template, ["i32"], group, ordered=True)[0]

    def op_quot(self, op: Op, x: Value, y: Value) -> Value:
        is_group = op.args[0].code is ops.UNIT_POS and constant_of(op.args[1]) == GROUP_DIM
        if is_group and async_ops.GROUP_OPS & self._codes:
            return self.cast("zext", self._group, x.type)
        return super().op_quot(op, x, y)

    def op_sync_group(self, op: Op) -> None:
        self._order(f"barrier.sync $0, {GROUP_DIM};", self.binary("add", self._group, 1))

    def op_set_registers(self, op: Op) -> None:
        self.registers, wanted = op.attr
        self.is_specific = True
        change = "inc" if wanted > self.registers else "dec"
        self._order(f"setmaxnreg.{change}.sync.aligned.u32 {wanted};")

    def op_ptx_pack(self, op: Op, *values: Value) -> Value:
        """LLVM would sink it to its product, and keep twice the registers alive until then."""
        word = super().op_ptx_pack(op, *values)
        if async_ops.GROUP_MMA not in self._codes:
            return word
        return self.inline("", ["i32"], ordered=True, in_place=[word])[0]

    def _descriptor(self, operand: Operand, address: Value) -> Value:
        """Its low word: the address, and the stride of panels where one instruction spans them."""
        pitch = operand.pitch // PIECE_BYTES if operand.is_turned else 1
        # In a cluster, the upper bits of an address name the cube.
        start = self.binary("lshr", self.binary("and", address, 0x3FFFF), 4)
        return self.binary("or", start, pitch << 16)

    def op_group_mma(self, op: Op, b: Value, *rest: Value) -> list[Value]:
        """One piece of assembly, so that no move of a sum can fall between its instructions."""
        product: Product = op.attr
        self.is_specific = True
        count, dtype = len(op.results), product.dtype
        a, sums = (rest[:-count], rest[-count:]) if product.accumulates else (rest, ())
        if product.a:
            a = (self._descriptor(product.a, a[0]),)
        lines = [".reg .b32 low; .reg .b64 a, b;", "wgmma.fence.sync.aligned;"]
        for step in range(product.depth // GROUP_DEPTH):
            turns = ""
            for name, operand, position in (("a", product.a, count + 1), ("b", product.b, count)):
                if operand:
                    offset = _step_offset(operand, step, dtype.itemsize) // PIECE_BYTES
                    lines.append(f"add.s32 low, ${position}, {offset};")
                    lines.append(f"mov.b64 {name}, {{low, {_DESCRIPTOR_HIGH}}};")
                    turns += f", {operand.is_turned:d}"
            left = "a" if product.a else _listed(count + 1 + step * _WORDS_OF_A, _WORDS_OF_A)
            lines.append(
                f"wgmma.mma_async.sync.aligned.m64n{product.columns}k16.f32.{dtype}.{dtype} "
                f"{_listed(0, count)}, {left}, b, {product.accumulates or step > 0:d}, 1, 1{turns};"
            )
        template = "\n\t".join(["{", *lines, "wgmma.commit_group.sync.aligned;", "}"])
        right = self._descriptor(product.b, b)
        return self.inline(template, ["float"] * count, right, *a, ordered=True, in_place=sums)

    def op_group_wait(self, op: Op, *sums: Value) -> list[Value]:
        self.is_specific = True
        template = f"wgmma.wait_group.sync.aligned {op.attr};"
        return self.inline(template, ["float"] * len(sums), ordered=True, in_place=sums)

    def op_sums_ready(self, op: Op, value: Value) -> None:
        """The driver's compiler adds the wait that is missing."""
