"""The text of a reproducer. What comes from the user enters it only as a string literal."""

from __future__ import annotations

import importlib.metadata
import io
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hlokit.ir.value import Array, shape_of

_MOST_INLINE = 256  # elements, in all

_SCRIPT = '''\
"""Runs a module on XLA, and exits with 1 if the result is not the expected one.

Written by hlokit {hlokit} with jax {jax} and jaxlib {jaxlib}.
The expected values are from hlokit's own engine, which shares no code with XLA.
{findings}"""

{imports}

jax.config.update("jax_enable_x64", True)
{setup}
MODULE = """\\
{module}"""

{data}

print("jax", jax.__version__, "on", devices[0].device_kind)
options = get_compile_options(num_replicas=1, num_partitions=len(devices))
{run}

failed = False
for actual, (name, rtol, atol, expected) in zip(results, OUTPUTS, strict=True):
    actual = np.asarray(actual)
    same = actual == expected
    if rtol or np.any(atol) or jax.dtypes.issubdtype(actual.dtype, np.inexact):
        same = np.isclose(actual.astype(complex), expected.astype(complex), rtol, atol, True)
    print(f"{{name}}: {{np.sum(~same)}} of {{same.size}} differ")
    if not same.all():
        failed = True
        if same.size > 16:
            print("  the first are at", np.argwhere(~same)[:4].tolist())
            actual, expected = actual[~same][:4], expected[~same][:4]
    if same.size <= 16 or not same.all():
        print("  expected", expected.ravel())
        print("  actual  ", actual.ravel())
raise SystemExit(int(failed))
'''
_ON_ONE_DEVICE = """\
program = devices[0].client.compile_and_load(MODULE, devices, options)
results = program.execute([jax.device_put(each, devices[0]) for each in INPUTS])"""
_ON_SEVERAL = """\
options.executable_build_options.use_spmd_partitioning = True
options.executable_build_options.use_shardy_partitioner = {shardy}
program = devices[0].client.compile_and_load(MODULE, devices, options)
inputs = zip(INPUTS, program.get_parameter_shardings() or ())
placed = [jax.device_put(each, GSPMDSharding(devices, split)) for each, split in inputs]
shards = program.execute_sharded(placed).disassemble_into_single_device_arrays()
results = [
    jax.make_array_from_single_device_arrays(output[-1].shape, GSPMDSharding(devices, split), parts)
    for output, split, parts in zip(OUTPUTS, program.get_output_shardings() or (), shards)
]"""


class Output(NamedTuple):
    name: str
    rtol: float
    atol: float | Array
    expected: Array


class Machine(NamedTuple):
    """What the script runs on."""

    platform: str | None  # or JAX's default
    flags: str
    partitions: int
    uses_shardy: bool


def render(
    stablehlo: str,
    inputs: Sequence[tuple[str | None, Array]],
    outputs: Sequence[Output],
    machine: Machine,
    store: Callable[[bytes], str],
    findings: Sequence[str] = (),
) -> str:
    """If the script needs a data file, `store` writes that beside it and gives its name."""
    arrays = _Arrays([*(each for _, each in inputs), *(each.expected for each in outputs)])
    rows = ["INPUTS = ["]
    rows += (f"    {arrays.code(each)},{f'  # {path!a}' if path else ''}" for path, each in inputs)
    rows += ["]", "OUTPUTS = [  # name, rtol, atol, expected"]
    rows += (
        f"    ({name!a}, {rtol!r}, {arrays.code(atol)}, {arrays.code(expected)}),"
        for name, rtol, atol, expected in outputs
    )
    rows.append("]")

    standard, setup = [], []
    imports = ["import jax", "import numpy as np"]
    imports.append("from jax.extend.backend import get_compile_options")
    if data := arrays.file():
        standard.append("import pathlib")
        rows.insert(0, f"DATA = np.load(pathlib.Path(__file__).with_name({store(data)!a}))")
    if machine.flags:
        standard.insert(0, "import os")
        flags = f" {machine.flags}"
        setup.append(f'os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + {flags!a}')
    if machine.partitions > 1:
        imports.append("from jax.extend.sharding import GSPMDSharding")
        setup.append(f'jax.config.update("jax_num_cpu_devices", {machine.partitions})')
    platform = ascii(machine.platform) if machine.platform else ""
    setup.append(f"devices = jax.devices({platform})[:{machine.partitions}]")
    if machine.partitions > 1:
        setup.append(f"assert len(devices) == {machine.partitions}, 'there are too few devices'")
    if "@lapack_" in stablehlo or "@blas_" in stablehlo:
        setup.append("jax.numpy.linalg.cholesky(np.eye(2))  # makes JAX load LAPACK")
    is_spread = machine.partitions > 1
    return _SCRIPT.format(
        **{name: importlib.metadata.version(name) for name in ("hlokit", "jax", "jaxlib")},
        imports="\n".join([*standard, "", *imports] if standard else imports),
        findings="".join(f"{_quoted(line)}\n" for line in findings),
        setup="".join(f"{line}\n" for line in setup),
        module="".join(f"{_quoted(line)}\n" for line in stablehlo.strip().split("\n")),
        data="\n".join(rows),
        run=_ON_SEVERAL.format(shardy=machine.uses_shardy) if is_spread else _ON_ONE_DEVICE,
    )


def _quoted(line: str) -> str:
    """As it must stand between triple quotes."""
    return line.encode("unicode_escape").decode().replace('"""', r"\"\"\"")


class _Arrays:
    """Writes out the smallest arrays, and stores the rest."""

    def __init__(self, arrays: Sequence[Array]) -> None:
        sizes = np.sort([each.size for each in arrays])
        self._least_stored = min(sizes[np.cumsum(sizes) > _MOST_INLINE], default=math.inf)
        self.stored: dict[str, Array] = {}

    def code(self, array: Array | float) -> str:
        if not isinstance(array, np.ndarray):
            return repr(float(array))
        if array.size < self._least_stored and (written := _written_out(array)):
            return written
        key = f"array{len(self.stored)}"
        if array.dtype.isbuiltin == 1:
            self.stored[key] = array
            return f"DATA[{key!r}]"
        self.stored[key] = array.view(f"u{array.itemsize}")  # NumPy's files lack bf16 and the like
        return f"DATA[{key!r}].view({array.dtype.name!r})"

    def file(self) -> bytes | None:
        if not self.stored:
            return None
        np.savez(buffer := io.BytesIO(), allow_pickle=False, **self.stored)
        return buffer.getvalue()


def _written_out(array: Array) -> str | None:
    """None unless the digits give back the very same bits, which a NaN's may not."""
    element_type = shape_of(array).element_type
    flat = array.ravel()
    if element_type.is_complex:
        numbers = [complex(float(str(each.real)), float(str(each.imag))) for each in flat]
        words = [f"complex({_word(each.real)}, {_word(each.imag)})" for each in numbers]
    elif element_type.is_float:
        numbers = [math.copysign(float(str(each)), float(each)) for each in flat]
        words = [_word(each.real) for each in numbers]
    else:
        numbers = flat.tolist()
        words = list(map(repr, numbers))
    if np.array(numbers, array.dtype).tobytes() != flat.tobytes():
        return None
    listed = words[0] if not array.ndim else f"[{', '.join(words)}]"
    shaped = f".reshape{array.shape}" if array.ndim > 1 else ""
    return f"np.array({listed}, {array.dtype.name!r}){shaped}"


def _word(number: float) -> str:
    sign = "-" if math.copysign(1, number) < 0 else ""
    return repr(number) if math.isfinite(number) else f"{sign}np.{abs(number)}"
