"""Cubelet's intermediate representation: structured SSA with no jumps.

The rules, which `verify` holds:

1. A kernel is one region: the program of one unit. A region has parameters, a list of ops, and
   the values that it yields. A value is visible after its op, in its region and those inside it.
2. Control flow is `if`, `for` and `loop`. The only exit is `break_if`, which stands directly in
   the body of the loop that it leaves. `return`, `continue` and nested `break` are flags that the
   front end computes, so masks, uniformity and barrier splitting are plain tree walks.
3. Leaves (constants, parameters, positions) stand in no region and are visible everywhere.
4. Values are bool, i32, u32, i64, u64, f32 or f64. Narrower types exist only in memory: loads
   widen and stores narrow. The language's vectors and structs are several values, and `cb.index`
   is i32 or i64 with explicit overflow checks. Only the widening pass makes `Vector` values.
5. Memory is a `Memory` root and a signed offset in elements. Every access takes
   `(offset, guard, ...)`; under a false guard it touches nothing and gives zero.
6. Nothing traps. Faults are explicit `check` ops, and the unit runs on after one. A pure op whose
   stated precondition fails gives an unspecified value, so every pure op may be speculated.
7. Operands of arithmetic have one type; conversions are explicit. Integers wrap.
"""
