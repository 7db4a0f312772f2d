"""Runs LLVM on a module, for this processor or another."""

from __future__ import annotations

import os
import threading
from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm

lock = threading.RLock()
"""Held while LLVM works, so that a fork never copies it in the middle of another thread's call."""
if os.name == "posix":
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )


class Processor(NamedTuple):
    """As LLVM names it."""

    triple: str
    name: str
    features: str = ""


@cache
def host_processor() -> Processor:
    features = llvm.get_host_cpu_features().flatten()
    if "+avx2" in features:
        features += ",+fast-gather"  # Else on AMD a masked gather becomes a branch for each lane.
    return Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


@cache
def _machine(processor: Processor, optimise: bool) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(processor.triple).create_target_machine(
        processor.name, processor.features, 2 if optimise else 0, "pic", "small"
    )


def _prepared(text: str, machine: Any, optimise: bool, unroll: bool = False) -> Any:
    """The module, after the few passes that pay. Cubelet's own have folded, merged and hoisted,
    and LLVM's full pipeline would double the compile time and turn masks back into bits."""
    header = f'target triple = "{machine.triple}"\ntarget datalayout = "{machine.target_data}"\n'
    # A context of its own, since LLVM frees constants and types only with their context.
    module = llvm.parse_assembly(header + text, llvm.create_context())
    module.verify()
    if optimise:
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_aggressive_dce_pass()
        # On a GPU it would sink several loads to their first uses, where they wait in turn.
        if "nvptx" not in machine.triple:
            passes.add_sinking_pass()
        if unroll:
            passes.add_loop_rotate_pass()
            passes.add_loop_unroll_pass()
        options = llvm.create_pipeline_tuning_options(2)
        passes.run(module, llvm.create_pass_builder(machine, options))
    return module


def compile_module(text: str, processor: Processor, optimise: bool = True) -> bytes:
    """An object file."""
    with lock:
        machine = _machine(processor, optimise)
        with _prepared(text, machine, optimise) as module:
            return bytes(machine.emit_object(module))


def assembly(text: str, processor: Processor, optimise: bool = True, unroll: bool = False) -> str:
    """`optimise` sets the level of the back end alone. `unroll` heeds the loops' metadata."""
    with lock:
        machine = _machine(processor, optimise)
        with _prepared(text, machine, True, unroll) as module:
            return str(machine.emit_assembly(module))
