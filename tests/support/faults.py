"""A backend with a planted fault, and large modules to bury one in."""

import random
from pathlib import Path

import hlokit

REPORTS = Path(__file__).parents[1] / "data" / "reports"
_ENGINE = hlokit.BuiltinBackend(tier="numpy")


class DropsAbsOfSquare:
    """Takes abs(x * x) for x * x, which is wrong only where the two meet and the square wraps."""

    def compile(self, module, options):
        return _ENGINE.compile(self._spoiled(module), options)

    def compile_devices(self, module, options, *counts):
        return _ENGINE.compile_devices(self._spoiled(module), options, *counts)

    def _spoiled(self, module):
        module = module.clone()
        for each in module.instructions():
            square = each.operands[0] if each.opcode == "abs" else None
            if square and square.opcode == "multiply" and len(set(square.operands)) == 1:
                each.replace_all_uses_with(square)
        return module


def buried(name, size, seed=0):
    """A report's module, with arithmetic before its input and after its result."""
    module = hlokit.load(REPORTS / name)
    entry = module.entry
    fault = entry.root
    barrier = next(each for each in entry if each.opcode == "opt-barrier")
    builder = hlokit.Builder(entry)
    choose = random.Random(seed).choice

    def churn(start, count):
        values = [start]
        for _ in range(count):
            values.append(
                builder.op(choose(["add", "xor", "subtract"]), values[-1], choose(values))
            )
            if len(values) % 4 == 0:
                values.append(builder.add(builder.op("not", values[-1]), start))
        return values[-1]

    noise = churn(builder.parameter(barrier.shape, "noise"), size // 3)
    data = barrier.operands[0]
    hidden = builder.op("opt-barrier", builder.add(data, noise))
    barrier.replace_operand(0, builder.subtract(hidden, noise))
    other = churn(builder.parameter(fault.shape, "other"), size // 3)
    entry.set_root(builder.add(fault, other))
    module.forget_signature()
    return module, fault.name
