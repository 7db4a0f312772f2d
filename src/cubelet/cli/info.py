"""`cubelet info`."""

from __future__ import annotations

from rich.console import Console
from rich.padding import Padding
from rich.table import Table

from cubelet.errors import DeviceError
from cubelet.ir.types import STORAGE_TYPES
from cubelet.runtime import registry
from cubelet.runtime.device import Device

_INDENT = (0, 0, 1, 2)


def describe_devices(console: Console) -> None:
    for driver in registry.DRIVERS:
        try:
            devices = registry.devices_of(driver)
        except DeviceError as error:
            console.print(f"{driver}: missing", style="bold yellow")
            console.print(Padding(str(error), _INDENT, expand=False))
            continue
        for device in devices:
            remark = " (in software: used only when named)" if device.is_software else ""
            console.print(f"{device.name}: {device.description}{remark}", style="bold green")
            console.print(Padding(_facts(device), _INDENT, expand=False))
    console.print(f"The default device is {registry.device().name}.")


def _facts(device: Device) -> Table:
    target, limits = device.target, device.limits
    products = (f"{s.m}x{s.n}x{s.k} {s.inputs}>{s.accumulator}" for s in target.matrix_shapes)
    cube = f"{limits.max_cube_dim} units, {limits.max_shared_bytes // 1024} KiB of shared memory"
    rows = {
        "types": " ".join(dtype.name for dtype in STORAGE_TYPES if dtype in target.dtypes),
        "cores": limits.multiprocessors,
        "plane": f"{limits.plane_dim} units",
        "cube": f"up to {cube}",
        "cluster": limits.max_cluster_dim > 1 and f"up to {limits.max_cluster_dim} cubes",
        "tensor": f"up to {limits.max_buffer_bytes >> 20:,} MiB",
        "forward progress": "yes" if limits.forward_progress else "no",
        "matrix units": ", ".join(products),
        "features": " ".join(sorted(target.features)),
    }
    table = Table.grid("", "", padding=(0, 2))
    table.columns[0].style, table.columns[0].no_wrap = "dim", True
    for name, value in rows.items():
        if value:
            table.add_row(name, str(value))
    return table
