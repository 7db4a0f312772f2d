"""`cb.export_web`: kernels as an ES module that runs them on a browser's WebGPU."""

from __future__ import annotations

import dataclasses
import json
import os
import string
from importlib import resources
from pathlib import Path
from typing import Any

from cubelet.codegen.wgsl.bindings import storage_bindings, views_of
from cubelet.compiler import Compiled, default_target
from cubelet.errors import LaunchError, Location
from cubelet.ir import status
from cubelet.ir.core import Report
from cubelet.ir.host import Formula, HostValue, Slot
from cubelet.ir.signature import Argument, Signature, TensorArgument
from cubelet.ir.target import Target
from cubelet.ir.types import BOOL, I32, INDEX, DType
from cubelet.launch.call import Call
from cubelet.launch.kernel import Launch
from cubelet.launch.variants import compile_traced, trace_call

_STATUS_NAMES = ("FLAGS", "LOG_USED", "FAULT", "LOG", "FAULTED", "DROPPED", "RECORD_HEADER")


def export_web(
    path: str | os.PathLike[str], /, *, plane_dim: int = 1, **kernels: tuple[Any, ...]
) -> None:
    """Writes the ES module `path`, and its TypeScript types beside it.

    Each keyword names a launch and example arguments: `step=(step.over((8, 8)), u, v, 0.1)`.
    The examples fix the types, ranks and compile-time values, but no size. A `plane_dim` above
    one needs the browser's `subgroups` feature.
    """
    module = Path(path)
    if module.suffix not in (".js", ".mjs"):
        raise ValueError(f"the module's name must end in .js or .mjs, not {module.name!r}")
    if not kernels:
        raise ValueError("name at least one kernel: export_web(path, step=(step.over(8), x))")
    target = default_target("wgsl", plane_dim)
    described = {name: _describe(name, example, target) for name, example in kernels.items()}
    words = {name: getattr(status, name) for name in _STATUS_NAMES}
    words |= {"BYTES": status.STATUS_BYTES, "DROPPED_NOTICE": status.DROPPED_NOTICE}
    constants = {"STATUS": words, "PLANE_DIM": plane_dim, "KERNELS": list(described.items())}
    definitions = [f"const {name} = {json.dumps(value)};\n" for name, value in constants.items()]
    methods = [f"  {json.dumps(name)}{_method_type(one)};\n" for name, one in described.items()]
    package = resources.files("cubelet.interop")
    code, types = (package.joinpath(f"web_runtime.{end}").read_text() for end in ("js", "d.ts"))
    module.parent.mkdir(parents=True, exist_ok=True)
    module.write_text("\n".join([code, *definitions]))
    declarations = module.with_suffix(".d.ts" if module.suffix == ".js" else ".d.mts")
    declarations.write_text(f"{types}\nexport interface Kernels {{\n{''.join(methods)}}}\n")


def _describe(name: str, example: tuple[Any, ...], target: Target) -> dict[str, Any]:
    if not (isinstance(example, tuple) and example and isinstance(example[0], Launch)):
        raise TypeError(f"{name} must be a launch and its arguments, such as (k.over(8), x, y)")
    launch, *args = example
    kernel = launch.route.kernel
    call = Call(kernel.bind(tuple(args), {}), launch.route.is_over, launch.extent)
    if call.counts_argument is not None:
        raise LaunchError(f"{name}: an exported kernel takes its cube count as numbers")
    signature = _for_any_size(call.signature(target, kernel.options))
    signatures = [signature]
    if not call.is_over:
        signatures.append(dataclasses.replace(signature, oversized_grid=True))
    traces = [trace_call(kernel.function, call, one, target) for one in signatures]
    return {
        "rank": signature.over_ndim,
        "unitsPerCube": signature.units_per_cube,
        "maxCubeCount": target.limits.max_cube_count[0],
        "arguments": [
            _argument(argument, position in traces[0].written)
            for position, argument in enumerate(signature.arguments)
        ],
        "variants": [_variant(compile_traced(traced, None)) for traced in traces],
    }


def _for_any_size(signature: Signature) -> Signature:
    """The module's tensors are dense, and each has a buffer to itself."""
    arguments = tuple(
        dataclasses.replace(
            argument,
            unit_axis=argument.ndim - 1 if argument.ndim else None,
            contiguous=True,
            aligned=argument.ndim <= 1,
            alias_group=position,
        )
        if isinstance(argument, TensorArgument)
        else argument
        for position, argument in enumerate(signature.arguments)
    )
    return dataclasses.replace(
        signature, arguments=arguments, index_type=I32, grid_ndim=3, oversized_grid=False
    )


def _argument(argument: Argument, written: bool) -> dict[str, Any]:
    dtype = I32 if argument.dtype is INDEX else argument.dtype
    described = {"name": argument.name, "dtype": dtype.name if dtype else "f32"}
    if isinstance(argument, TensorArgument):
        return described | {"ndim": argument.ndim, "written": written}
    return described


def _variant(compiled: Compiled) -> dict[str, Any]:
    kernel = compiled.kernel
    return {
        "bindings": [
            {"argument": view.memory.argument, "writable": view.writable}
            for view in storage_bindings(views_of(kernel))
        ],
        "fields": [[_host_value(f.value), f.dtype.name] for f in compiled.layout.fields],
        "grid": [_host_value(count) for count in kernel.grid],
        "reports": [_report(kernel.name, *site) for site in kernel.reports],
        "wgsl": compiled.code,
    }


def _host_value(value: HostValue) -> Any:
    if isinstance(value, Formula):
        return [value.operator, _host_value(value.left), _host_value(value.right)]
    # JSON's numbers are doubles, so a constant travels as text.
    return list(value) if isinstance(value, Slot) else str(value)


def _report(
    kernel_name: str, report: Report, dtypes: tuple[DType, ...], location: Location | None
) -> dict[str, Any]:
    """Its `parts` are text, and the positions of values."""
    parts: list[str | int] = []
    fields = 0
    for text, field, _, _ in string.Formatter().parse(report.template):
        parts.append(text)
        if field is not None:
            parts.append(int(field) if field else fields)
            fields += 1
    if report.fault:
        parts.append(f", in kernel {kernel_name!r}")
        if location:
            # The page is public, and the folders of the machine that built it are not.
            location = location.in_user_code()
            parts.append(f" at {Path(location.file).name}, line {location.line}")
    fault = report.fault and report.fault.__name__
    return {"fault": fault, "parts": parts, "dtypes": [dtype.name for dtype in dtypes]}


def _method_type(described: dict[str, Any]) -> str:
    rank = described["rank"]
    extent = f"readonly [{', '.join(['number'] * rank)}]" if rank else "readonly number[]"
    if rank <= 1:
        extent = f"number | {extent}"
    fields = "; ".join(
        f"{json.dumps(argument['name'])}: {_argument_type(argument)}"
        for argument in described["arguments"]
    )
    return f"({'shape' if rank else 'cubeCount'}: {extent}, args: {{ {fields} }}): void"


def _argument_type(argument: dict[str, Any]) -> str:
    if "ndim" in argument:
        return f'Tensor<"{argument["dtype"]}">'
    return "boolean" if argument["dtype"] == BOOL.name else "number"
