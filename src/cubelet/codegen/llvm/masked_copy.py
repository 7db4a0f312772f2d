"""A function that stands in for the masked loads and stores that a processor lacks."""

NAME = "masked_copy"
# Not `preserve_allcc`, which would spare the caller its spills: LLVM ends it with `vzeroupper`.
CONVENTION = "fastcc"


def _piece(size: int, smaller: str) -> str:
    """Copies a run of `size` to twice `size` bytes, as two pieces that may overlap."""
    return f"""
try{size}:
  %fits{size} = icmp uge i64 %bytes, {size}
  br i1 %fits{size}, label %copy{size}, label %{smaller}
copy{size}:
  %last{size} = sub i64 %bytes, {size}
  %from{size} = getelementptr i8, ptr %from, i64 %last{size}
  %to{size} = getelementptr i8, ptr %to, i64 %last{size}
  %head{size} = load <{size} x i8>, ptr %from, align 1
  %tail{size} = load <{size} x i8>, ptr %from{size}, align 1
  store <{size} x i8> %head{size}, ptr %to, align 1
  store <{size} x i8> %tail{size}, ptr %to{size}, align 1
  br label %next"""


_SIZES = (32, 16, 8, 4, 2, 1)
_PIECES = "".join(_piece(size, f"try{size // 2}" if size > 1 else "next") for size in _SIZES)

# Each run of set bits in the mask is a run of elements, of 2 ** shift bytes, to copy. A mask is
# nearly always one run: the end of a row. Runs are cut to the 64 bytes that two pieces hold.
TEXT = f"""
define internal {CONVENTION} void @{NAME}(
    ptr %target, ptr %source, i64 %mask, i64 %shift) nounwind noinline {{
entry:
  %most = lshr i64 63, %shift
  br label %next
next:
  %left = phi i64 [%mask, %entry], [%rest, %try1], {", ".join(f"[%rest, %copy{n}]" for n in _SIZES)}
  %is_done = icmp eq i64 %left, 0
  br i1 %is_done, label %done, label %run
run:
  %first = call i64 @llvm.cttz.i64(i64 %left, i1 false)
  %lowered = lshr i64 %left, %first
  %gaps = xor i64 %lowered, -1
  %length = call i64 @llvm.cttz.i64(i64 %gaps, i1 false)
  %is_long = icmp ugt i64 %length, %most
  %count = select i1 %is_long, i64 %most, i64 %length
  %cleared = lshr i64 %lowered, %count
  %raised = shl i64 %cleared, %count
  %rest = shl i64 %raised, %first
  %start = shl i64 %first, %shift
  %bytes = shl i64 %count, %shift
  %from = getelementptr i8, ptr %source, i64 %start
  %to = getelementptr i8, ptr %target, i64 %start
  br label %try{_SIZES[0]}{_PIECES}
done:
  ret void
}}"""
