"""Reading and printing text beside XLA's C++, how both grow, and how soon `hlo print` starts.

    python benchmarks/text.py [DUMP.hlo ...]

With no files it makes a module shaped like a dump. It needs jaxlib, and exits 1 over a target.
"""

from __future__ import annotations

import gc
import os
import statistics
import sys
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

from jaxlib import _hlo as xla
from measure import process, race, show

import hlokit

REDUCER = """%sum.{n} (a.{n}: f32[], b.{n}: f32[]) -> f32[] {{
  %a.{n} = f32[] parameter(0)
  %b.{n} = f32[] parameter(1)
  ROOT %add.{n} = f32[] add(%a.{n}, %b.{n})
}}
"""
LAYER = """\
  %dot.{n} = M dot(%out.{before}, %weights), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
  %half.{n} = f32[] constant(0.5)
  %halves.{n} = M broadcast(%half.{n}), dimensions={{}}
  %scaled.{n} = M multiply(%dot.{n}, %halves.{n}), metadata={{op_name="jit(f)/layer_{n}/mul"}}
  %tanh.{n} = M tanh(%scaled.{n}), metadata={{op_name="jit(f)/layer_{n}/tanh"}}
  %exp.{n} = M exponential(%tanh.{n}), metadata={{op_name="jit(f)/layer_{n}/exp"}}
  %total.{n} = f32[64]{{0}} reduce(%exp.{n}, %zero), dimensions={{1}}, to_apply=%sum.{n}
  %totals.{n} = M broadcast(%total.{n}), dimensions={{0}}
  %share.{n} = M divide(%exp.{n}, %totals.{n}), metadata={{op_name="jit(f)/layer_{n}/div"}}
  %out.{n} = M add(%share.{n}, %out.{before})
"""
INPUTS = "  %out.0 = M parameter(0)\n  %weights = M parameter(1)\n  %zero = f32[] constant(0)\n"
RUN_HLO = "from hlokit.cli.main import main; main()"


def model(layers: int) -> str:
    numbers = range(1, layers + 1)
    reducers = "\n".join(REDUCER.format(n=n) for n in numbers)
    body = INPUTS + "".join(LAYER.format(n=n, before=n - 1) for n in numbers)
    body = body.replace(" M ", " f32[64,64]{1,0} ")
    return f"HloModule model\n\n{reducers}\nENTRY %main {{\n{body}}}\n"


def parse(text: str) -> hlokit.Module:
    """With the garbage collector's first pass over the module, which `parse` only puts off."""
    module = hlokit.parse(text)
    gc.collect(0)
    return module


def beside_xla(name: str, text: str) -> tuple[float, float, float]:
    times = race(partial(parse, text), partial(xla.hlo_module_from_text, text))
    reading = show(f"{name[:36]}: parse", *times)
    ours, theirs = hlokit.parse(text), xla.hlo_module_from_text(text)
    options = xla.HloPrintOptions()
    options.print_large_constants = True
    plain, arranged, baseline = race(
        partial(hlokit.to_text, ours),
        partial(hlokit.to_text, ours, hlokit.PrintOptions(print_large_constants=True)),
        partial(theirs.to_string, options),
        rounds=5,
    )
    printing = show(f"{name[:36]}: print", plain, baseline)
    return reading, printing, show(f"{name[:36]}: print with options", arranged, baseline)


def there_and_back(text: str) -> tuple[hlokit.Module, str]:
    module = parse(text)
    return module, hlokit.to_text(module)


def peak_megabytes(text: str) -> float:
    tracemalloc.start()
    there_and_back(text)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def growth() -> tuple[float, float]:
    texts = model(10_000), model(1_000)
    # The small one runs ten times, so that both sides last long enough to meet the same noise.
    large, ten_small = race(
        lambda: there_and_back(texts[0]),
        lambda: [there_and_back(texts[1]) for _ in range(10)],
        rounds=5,
    )
    return (
        show("ten times the size: time", large, ten_small / 10),
        show("ten times the size: memory", *map(peak_megabytes, texts), "MB"),
    )


def start_up() -> float:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "small.hlo")
        file.write_text(model(3))
        # An installed package has its bytecode, which a checkout may lack.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = folder
        sides = (
            partial(process, "-c", RUN_HLO, "print", file),
            partial(process, "-c", "import numpy"),
        )
        return show("hlo print on a small file, over import numpy", *race(*sides, rounds=10))


def main() -> int:
    texts = {Path(path).stem: Path(path).read_text() for path in sys.argv[1:]}
    ratios = [beside_xla(*each) for each in (texts or {"model": model(3_000)}).items()]
    means = map(statistics.geometric_mean, zip(*ratios))
    names = ("parse", "print", "print with options", "growth in time", "growth in memory", "start")
    results = list(zip(names, (*means, *growth(), start_up()), (1, 3, 3, 12, 12, 1.5)))
    for name, ratio, target in results:
        print(f"{name}: {ratio:.2f} (target {target})")
    return any(ratio > target for _, ratio, target in results)


if __name__ == "__main__":
    sys.exit(main())
