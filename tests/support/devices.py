"""Running a few lines of HLO on several devices."""

import numpy as np

import hlokit
from hlokit.ir.value import map_arrays

ADD = "add { a = s32[] parameter(0)\n b = s32[] parameter(1)\n ROOT c = s32[] add(a, b) }"


def module_of(body, computations="", header=""):
    return hlokit.parse(f"HloModule m{header}\n{ADD}\n{computations}\nENTRY main {{\n{body}\n}}")


def on_devices(body, values, computations="", header="", **options):
    """Each device's result, as lists. A device has one s32 argument, or a tuple of them."""
    rows = [row if isinstance(row, tuple) else (row,) for row in values]
    arguments = [[np.array(each, np.int32) for each in row] for row in rows]
    results = hlokit.run_devices(module_of(body, computations, header), arguments, **options)
    return [map_arrays(np.ndarray.tolist, each) for each in results]


def branching(first, others, shape="s32[]"):
    """A body and its computations: on `x`, device 0 runs the lines `first`, the rest `others`."""
    computations = "\n".join(
        f"{name} {{\n x = s32[] parameter(0)\n {lines}\n}}"
        for name, lines in (("first", first), ("others", others))
    )
    body = f"""p = s32[] parameter(0)
        id = u32[] replica-id()
        index = s32[] convert(id)
        ROOT chosen = {shape} conditional(index, p, p), branch_computations={{first, others}}"""
    return body, computations
