"""Dump folders and profiles, laid out as XLA and its profiler write them."""

import os
from pathlib import Path

import numpy as np

import hlokit
from hlokit.formats.proto import wire
from hlokit.formats.proto.modules import to_hlo_proto
from hlokit.formats.proto.schema import message_class


def program(name, size=2, op="sqrt", header=""):
    shape = f"f32[{size}]{{0}}"
    return (
        f"HloModule {name}, entry_computation_layout={{({shape})->{shape}}}{header}\n\n"
        f'ENTRY main {{\n  x = {shape} parameter(0), metadata={{op_name="x"}}\n'
        f"  ROOT y = {shape} {op}(x)\n}}\n"
    )


def compiled(folder, number, name, size=2, before=None):
    """The unoptimized stage differs in its opcode, so that a test can tell the two apart."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    stem = f"{folder}/module_{number:04}.{name}"
    Path(f"{stem}.before_optimizations.txt").write_text(before or program(name, size, "abs"))
    Path(f"{stem}.cpu_after_optimizations.txt").write_text(program(name, size))
    Path(f"{stem}.cpu_after_optimizations-buffer-assignment.txt").write_text("")
    Path(f"{stem}.ir-with-opt.ll").write_text("define void @f()")


def called(folder, number, name, run, values, *, at, result=None):
    x = np.array(values, np.float32)
    with np.errstate(invalid="ignore"):
        result = np.sqrt(x) if result is None else np.array(result, np.float32)
    path = f"{folder}/module_{number:04}.{name}.snapshot.{run}.pb"
    hlokit.save(hlokit.Snapshot(hlokit.parse(program(name, len(x))), (x,), result), path)
    os.utime(path, (at, at))
    return path


def training_dump(folder):
    """`jit_step` is compiled twice and makes a NaN in call 2, which `jit_log` then takes in."""
    compiled(folder, 2, "jit_log")
    compiled(folder, 4, "jit_step")
    compiled(folder, 6, "jit_step", 3)
    compiled(folder, 8, "jit_unused")
    called(folder, 4, "jit_step", 9, [1, 4], at=10)
    called(folder, 2, "jit_log", -5, [1, 2], at=20)
    called(folder, 4, "jit_step", 10, [4, 9], at=30)
    called(folder, 6, "jit_step", -101, [1, -1, 1], at=40)
    called(folder, 2, "jit_log", -4, [1, np.nan], at=50)
    called(folder, 6, "jit_step", -100, [1, 4, 16], at=60)
    return folder


_STATS = ("program_id", "hlo_op", "device_ordinal", "correlation_id", "_p", "_c")


def plane(name, lines, chip=None):
    """`lines` maps names to events: (name, start in microseconds, duration, stats).

    The stats on a line `XLA Ops` go into the events' metadata, as on a TPU.
    """
    found = message_class("XPlane")(name=name.encode())
    for key, stat in enumerate(_STATS, 1):
        found.stat_metadata.add(key=key).value.name = stat.encode()
    if chip:
        found.stat_metadata.add(key=99).value.name = b"device_type_string"
        found.stats.add(metadata_id=99, str_value=chip.encode())
    for title, events in lines.items():
        line = found.lines.add(name=title.encode())
        for label, start, duration, stats in events:
            kind = found.event_metadata.add(key=len(found.event_metadata))
            kind.value.name = label.encode()
            times = {"offset_ps": start * 10**6, "duration_ps": duration * 10**6}
            event = line.events.add(metadata_id=kind.key, **times)
            for stat, value in stats.items():
                is_text = isinstance(value, str)
                held = {"str_value": value.encode()} if is_text else {"uint64_value": value}
                holder = kind.value if title == "XLA Ops" else event
                holder.stats.add(metadata_id=_STATS.index(stat) + 1, **held)
    return found.SerializeToString()


def write_profile(path, modules, *planes):
    """`modules` are by the id of the program."""
    held = wire.nest(2, [b"/host:metadata"])
    for number, module in modules.items():
        name = wire.nest(2, [f"{module.name}({number})".encode()])
        stat = wire.nest(5, wire.nest(6, to_hlo_proto(module)))
        held += wire.nest(4, [b"\x08" + wire.varint(number), *wire.nest(2, name + stat)])
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(b"".join(wire.repeated(1, [held, *([each] for each in planes)])))
    return path
