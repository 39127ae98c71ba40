"""The least times of `stats --chip`, over times that others measured on real chips.

    python benchmarks/least_time.py --products default_matmul_perf_table.txtpb \\
        --collectives default_collective_perf_table.txtpb \\
        --step pax_fsdp4_4proc_proc0.zip --kernels tokamax/data/autotuning

The tables are in XLA's xla/service/gpu/model, the step in JAX-Toolbox's nsys-jax test data (it
needs pyarrow), and the kernels in Tokamax. The bound must be at or under 99% of all.
"""

from __future__ import annotations

import argparse
import functools
import io
import json
import lzma
import math
import re
import statistics
import sys
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import hlokit
from hlokit.analysis.chips import CHIPS
from hlokit.analysis.cost_model import CostModel
from hlokit.analysis.least_time import LeastTime

Row = tuple[str, float, float]  # a group, the least seconds and the measured seconds
TABLES = {"sm_90": "h100", "sm_100_B200": "b200"}
FOLDERS = {
    "nvidia_h100_80gb_hbm3": "h100",
    "nvidia_b200": "b200",
    "tpu7x": "tpu7x",
    "tpu_v5": "v5p",
    "tpu_v5_lite": "v5e",
    "tpu_v6_lite": "v6e",
}
PLUS = "plus { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] add(a, b) }"


@functools.cache
def least(chip: str, body: str) -> float:
    module = hlokit.parse(f"HloModule m, is_scheduled=true\n{PLUS}\nENTRY e {{ {body} }}")
    return LeastTime(CostModel(module), CHIPS[chip]).seconds


def product(b: int, m: int, n: int, k: int, lhs: str, rhs: str, out: str) -> str:
    return (
        f"x = {lhs}[{b},{m},{k}] parameter(0) y = {rhs}[{b},{k},{n}] parameter(1) "
        f"ROOT z = {out}[{b},{m},{n}] dot(x, y), lhs_batch_dims={{0}}, "
        "rhs_batch_dims={0}, lhs_contracting_dims={2}, rhs_contracting_dims={1}"
    )


def entries(path: Path) -> Iterator[tuple[str, str]]:
    """Those of the chips that hlokit knows."""
    _, *parts = re.split(r'\n  key: "(\w+)"', path.read_text())
    for key, text in zip(parts[::2], parts[1::2]):
        if key in TABLES:
            yield from ((TABLES[key], each) for each in text.split("\n    entries {")[1:])


def number(name: str, text: str) -> int:
    return int(re.findall(rf"\b{name}: (\d+)", text)[0])


def products(path: Path) -> Iterator[Row]:
    for chip, text in entries(path):
        sizes = [number(each, text) for each in "bmnk"]
        for *types, rate in re.findall(r'"(\w+)x(\w+)->(\w+)"\s+value: (\d+)', text):
            measured = 2 * math.prod(sizes) / int(rate)
            group = "f8 products" if types[0].startswith("f8") else "products"
            yield f"{group}, {chip}", least(chip, product(*sizes, *types)), measured


def collectives(path: Path) -> Iterator[Row]:
    for chip, text in entries(path):
        opcode, count = re.findall(r'opcode: "(.*)"', text)[0], number("dimensions", text)
        given = count
        if opcode == "collective-permute":
            options = "source_target_pairs={{0,1}}"
        else:
            size = number("num_devices_per_group", text)
            options = f"replica_groups=[1,{size}]<=[{size}]"
            options += "" if opcode == "all-reduce" else ", dimensions={0}"
            options += ", to_apply=plus" if "reduce" in opcode else ""
            given = {"all-gather": count // size, "reduce-scatter": count * size}.get(opcode, count)
        body = f"x = f32[{given}] parameter(0) ROOT y = f32[{count}] {opcode}(x), {options}"
        measured = 4 * max(given, count) / number("network_throughput_bytes_per_sec", text)
        yield f"collectives, {chip}", least(chip, body), measured


def step(path: Path) -> Iterator[Row]:
    import pyarrow.parquet

    archive = zipfile.ZipFile(path)
    (dump,) = (e for e in archive.namelist() if re.search("step_fn.*after_optimizations.hlo", e))
    module = hlokit.from_proto(lzma.decompress(archive.read(dump)))
    bound = LeastTime(CostModel(module), CHIPS["a100-40gb"])
    trace = io.BytesIO(archive.read("nvtx_gpu_proj_trace/trace.parquet"))
    seen, whole = defaultdict(list), []
    for row in (each for each in pyarrow.parquet.read_table(trace).to_pylist() if each["Name"]):
        if name := re.search(r"Thunk:#.*hlo_op=([^,#]+)", row["Name"]):
            seen[name[1]].append(row["Projected Duration"] / 1e9)
        elif re.search("XlaModule.*step_fn", row["Name"]):
            whole.append(row["Projected Duration"] / 1e9)
    for each, times in bound.once.items():
        if each.name in seen:
            yield "a step's instructions, a100", max(times), statistics.median(seen[each.name])
    yield "the whole step, a100", bound.seconds, min(whole)


def array(given: Any) -> tuple[str, list[int]]:
    """A quantized array is counted in the type of its values."""
    kind, sizes = re.findall(r"(\w+)\[([\d,]*)\]", json.dumps(given))[0]
    return re.sub("^i", "s", kind), json.loads(f"[{sizes}]")


def work_of(call: dict[str, Any], is_backward: bool) -> list[str]:
    """The products of a kernel, if its arguments say how many there are."""
    if "lhs" in call:
        (a, (m, k)), (b, sizes) = array(call["lhs"]), array(call["rhs"])
        return [product(1, m, math.prod(sizes[-2:]) // k, k, a, b, "bf16")] if sizes[2:] else []
    if "weights" in call or "w" in call:
        (a, (*rows, k)), (b, sizes) = array(call["x"]), array(call.get("w") or call["weights"])
        once = product(1, math.prod(rows), math.prod(sizes[1:]), k, a, b, "pred")
        return [once] * (2 if is_backward else 1)
    if "q" in call and not any(v for k, v in call["mask"].items() if k != "is_causal"):
        (a, (*batch, t, h, d)), (_, keys), (_, values) = (array(call[each]) for each in "qkv")
        is_causal = call["mask"]["is_causal"]
        s = min(keys[-3], t) // 2 if is_causal else keys[-3]
        both = [product(math.prod(batch) * h, t, s, e, a, a, a) for e in (d, values[-1])]
        return both * (2 if is_backward else 1)
    return []


def kernels(folder: Path) -> Iterator[Row]:
    """As modules from before optimization, since a kernel keeps what is between its products."""
    for path in sorted(folder.glob("*/*.json")):
        chip = FOLDERS[path.parent.name]
        for key, runs in json.loads(path.read_text()).items():
            work = work_of(json.loads(key), path.stem.endswith("vjp"))
            seconds = sum(compute_time(chip, each) for each in work)
            for run in runs.values() if work else ():
                if isinstance(run, dict) and run.get("evaluation_times_ms"):
                    measured = statistics.median(run["evaluation_times_ms"]) / 1e3
                    yield f"kernels, {chip}", seconds, measured


@functools.cache
def compute_time(chip: str, body: str) -> float:
    module = hlokit.parse(f"HloModule m ENTRY e {{ {body} }}")
    return LeastTime(CostModel(module), CHIPS[chip]).times.compute


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    sources = {each.__name__: each for each in (products, collectives, step, kernels)}
    for name in sources:
        parser.add_argument(f"--{name}", type=Path)
    groups = defaultdict(list)
    for name, path in vars(parser.parse_args()).items():
        for group, bound, measured in sources[name](path) if path else ():
            groups[group].append((bound / measured, measured))
    if not groups:
        parser.error("give at least one source of times")
    print(f"{'':28} times   under  highest  median  median of those over 0.1 ms")
    for group, rows in groups.items():
        ratios = [ratio for ratio, _ in rows]
        long = [ratio for ratio, measured in rows if measured > 1e-4] or [math.nan]
        held = statistics.mean(each <= 1 for each in ratios)
        figures = max(ratios), statistics.median(ratios), statistics.median(long)
        print(f"{group:28} {len(rows):5} {held:7.1%}", *(f"{each:7.2f}" for each in figures))
    every = [ratio <= 1 for rows in groups.values() for ratio, _ in rows]
    print(f"{'all':28} {len(every):5} {statistics.mean(every):7.1%}")
    return statistics.mean(every) < 0.99


if __name__ == "__main__":
    sys.exit(main())
