"""Fuzzes one reader of what surrounds a module: nothing but an HloError may come out.

    python fuzz/files.py READER CORPUS_FOLDER -max_total_time=600    # any of libFuzzer's flags

The readers are the keys of READERS. An empty corpus is started from samples made here.
"""

import base64
import contextlib
import random
import sys
import tempfile
import warnings
import zlib
from pathlib import Path

import atheris

TESTS = Path(__file__).parent.parent / "tests"
DUMPS = TESTS / "data" / "dumps"
sys.path.insert(0, str(TESTS))

with atheris.instrument_imports(include=["hlokit"]):
    import proto
    import text

    import hlokit
    from hlokit.analysis.measured import measurement
    from hlokit.custom_calls.config import read_config
    from hlokit.custom_calls.kernel_names import kernel_name
    from hlokit.formats import arrays, safetensors_files  # noqa: F401
    from hlokit.formats.dumps.catalog import catalog
    from hlokit.formats.dumps.names import program_name, read_name, stage_order
    from hlokit.formats.proto import buffer_assignment, profile_events, wire  # noqa: F401
    from hlokit.formats.proto.envelopes import Envelope, assignment_in, module_in
    from hlokit.inspection import list_programs, memory
    from hlokit.inspection.measured_costs import measured_stats  # noqa: F401
    from hlokit.ir.strings import from_bytes
    from support.dumps import plane, program, write_profile

COMPILED = memoryview((DUMPS / "mixed.cpu_after_optimizations.hlo.pb").read_bytes())
REPORT = (DUMPS / "mixed.buffer-assignment.txt").read_bytes()
CONFIGS = [
    rb'{"gemm_backend_config":{"alphaReal":1.5,"dims":["1","0"],"epilogue":"RELU"},"a":null}',
    rb'alpha_real: 1 dims { lhs: 1 lhs: 2 rhs: [0, 1] } epilogue: BIAS; name: "a\n\303"',
    rb"{uplo = 76 : ui8, a = array<f32: 0x7FC00000, 1.0>, b = dense<1> : tensor<2x3xi64>, unit, "
    rb'c = #mhlo<x y<1>>, d = "\0A", e = dense<[[0x7C00], [2.0]]> : tensor<2x1xf16>}',
]
NAMES = [
    b"module_0006.jit_f.before_optimizations.txt/module_0006.jit_f.cpu_after_optimizations.hlo.pb",
    b"17.module_0001.f.cl_123.0004.simplify.after_cse.before_dce.txt/module_0001.f.snapshot.-3.pb",
    b"module_0002.a_inference_g_12__.9.sm_9.0_gpu_after_optimizations.txt.gz/a.hlo",
    b"module_0003.f.execution_0001.hlo_unoptimized_snapshot.pb/module_0003.f.0001.a.b.txt",
]
KERNEL = 'ENTRY e {{ c = () custom-call(), custom_call_target="{}" }}'


def profiles(folder):
    stats = {"hlo_op": "y", "program_id": 3, "device_ordinal": 1}
    events = [("y", 0, 5, stats), ("%y = f32[2] sqrt(%x)", 3, 9, stats | {"correlation_id": 1})]
    modules = {3: hlokit.parse(program("jit_f")), 4: hlokit.parse(program("jit_g"))}
    for name, line in (("/host:CPU", "t"), ("/device:GPU:0", "s"), ("/device:TPU:0", "XLA Ops")):
        yield write_profile(folder / "a.pb", modules, plane(name, {line: events})).read_bytes()


def configs(_):
    """Among them a kernel's bytecode, with three strings and a dictionary of them."""

    def numbers(*values):
        return bytes(value * 2 + 1 for value in values)

    strings = [b"sym_name\0", b"dimension_semantics\0", b"add_mosaic_gpu\0"]
    attributes = [numbers(2, 0), numbers(2, 1), numbers(2, 2), numbers(1, 2, 0, 2, 1, 1)]
    sections = {
        0: numbers(3, *map(len, reversed(strings))) + b"".join(strings),
        2: b"".join(attributes),
        3: numbers(4, 0, 0, 4, *(len(each) * 2 + 1 for each in attributes)),
    }
    body = b"".join(bytes([kind]) + numbers(len(data)) + data for kind, data in sections.items())
    kernels = [b"ML\xefR\x0dmlir\0" + body, b"\x1a\x00\x22\x03add", b'{grid = 1, name = "add"}']
    return [*kernels, *CONFIGS]


def several(_):
    a, b = program("a"), program("b", 3)
    graphs = (f"[Sync]\n## BEGIN_GRAPH\n{each}\nGraph Hash: 1\n## END_GRAPH\n" for each in (a, b))
    logged = "".join(f"I0314 09:26:53.5 48 a.cc:1] {line}\n" for line in (a + b).splitlines())
    forms = ("".join(graphs), f"{a}// -----\n{b}", f"```\n{a}```\nand\n```\n{b}```\n", logged)
    return [each.encode() for each in (*forms, repr(a + b))]


def reprs(_):
    data = hlokit.to_proto(hlokit.parse(program("a")))
    return [repr(data).encode(), f"Out[1]: {data!r}\n".encode()]


def tensors(_):
    import numpy as np
    from safetensors.numpy import save

    return [save({"w": np.ones((2, 3), np.float32), "b": np.arange(2)}, {"format": "np"})]


def read_modules(folder, data):
    (path := folder / "input").write_bytes(data)
    lenient = len(data) % 2 == 0
    for snapshot in hlokit.load_snapshots(path, lenient=lenient):
        measurement(snapshot.module)
    list_programs(path, lenient=lenient)


def is_report(data):
    return data.startswith(REPORT[:6])


def read_assignment(folder, data):
    if is_report(data):
        return read_report(folder, data)
    module = module_in(COMPILED, Envelope.HLO)
    (path := folder / "a.hlo.pb").write_bytes(
        b"".join(wire.nest(1, [module]) + wire.nest(3, [data]))
    )
    module = hlokit.load(path)
    memory(module).groups()
    return hlokit.save(module, path)


def read_report(folder, data):
    (path := folder / "a.txt").write_bytes(
        (DUMPS / "mixed.cpu_after_optimizations.txt").read_bytes()
    )
    (folder / "a-buffer-assignment.txt").write_bytes(data)
    memory(hlokit.load(path)).groups()


def read_names(folder, data):
    """Each part between slashes names a file of one dump."""
    names = [from_bytes(each[:255]) for each in data.replace(b"\0", b"").split(b"/")[:5]]
    for each in map(read_name, names):
        program_name(each.module), stage_order(each.stage)
    with tempfile.TemporaryDirectory(dir=folder) as dump:
        for name in set(names) - {"", ".", ".."}:
            Path(dump, name).write_text(program("a"))
        for compilation in catalog(dump):
            hlokit.load_snapshots(dump, module=compilation.label)
        list_programs(dump)


def read_configs(_, data):
    with contextlib.suppress(ValueError):  # which its callers report, with the instruction
        read_config(from_bytes(data))
    escaped = "".join(f"\\{byte:02X}" for byte in data)
    encoded = base64.b64encode(data).decode()
    configs = {
        "tpu_custom_call": f'{{"custom_call_config": {{"body": "{encoded}"}}}}',
        "mosaic_gpu_v2": f'{{module = "{escaped}"}}',
        "triton_kernel_call": from_bytes(zlib.compress(data)),
    }
    as_they_are = ((target, from_bytes(data)) for target in (*configs, "__gpu$xla.gpu.triton"))
    for target, config in (*configs.items(), *as_they_are):
        call = hlokit.parse(KERNEL.format(target)).entry.root
        call["backend_config"] = config
        kernel_name(call)


def read_tensors(folder, data):
    (path := folder / "a.safetensors").write_bytes(data)
    arrays.read_arrays(path)


def mutate_bytes(data, most, _):
    return atheris.Mutate(data, most)


def mutate_assignment(data, most, seed):
    return (text if is_report(data) else proto).mutate(data, most, seed)


def mutate_repr(data, most, seed):
    """Half of the time the proto inside changes, and otherwise its spelling."""
    if random.Random(seed).random() < 0.5:
        return atheris.Mutate(data, most)
    inside = data[2:-1].decode("unicode_escape", "ignore").encode("latin-1", "ignore")
    return repr(proto.mutate(inside, most, seed)).encode()[:most]


# For each: its samples, what reads them, and what changes them.
READERS = {
    "profile": (profiles, read_modules, proto.mutate),
    "assignment": (
        lambda _: [assignment_in(COMPILED, Envelope.HLO), REPORT],
        read_assignment,
        mutate_assignment,
    ),
    "config": (configs, read_configs, text.mutate),
    "names": (lambda _: NAMES, read_names, text.mutate),
    "several": (several, read_modules, text.mutate),
    "repr": (reprs, read_modules, mutate_repr),
    "safetensors": (tensors, read_tensors, mutate_bytes),
}


def main(folder):
    samples, read, mutate = READERS[sys.argv.pop(1)]

    def check(data):
        with contextlib.suppress(hlokit.HloError):
            read(folder, data)

    if not (corpus := Path(sys.argv[1])).is_file():
        corpus.mkdir(exist_ok=True)
        if not any(corpus.iterdir()):
            for number, sample in enumerate(samples(folder)):
                read(folder, sample)  # a sample that is refused would explore nothing
                (corpus / str(number)).write_bytes(sample)
    atheris.Setup([*sys.argv, "-timeout=60"], check, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
