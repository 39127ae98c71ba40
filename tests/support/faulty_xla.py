"""An interpreter whose XLA has a pass of ours with faults in it, whatever its version.

The pass takes `sine` for `cosine` on 1,000 elements or more. It dies at a `cbrt`, and refuses a `tan`.
"""

import os
import shlex
import sys

LEAST = 1000


def interpreter(folder):
    path = folder / "python"
    path.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-P", __file__])} "$@"\n')
    path.chmod(0o755)
    return str(path)


def transform(proto):
    from hlokit.formats.proto.modules import from_proto, to_proto
    from hlokit.ir.instruction import Instruction
    from hlokit.ops import OPS

    module, changed = from_proto(proto), False
    for each in list(module.instructions()):
        if each.opcode == "cbrt":
            os._exit(3)
        if each.opcode == "tan":
            raise ValueError(f"no way to do %{each.name}, of {each.shape}")
        if each.opcode == "sine" and each.shape.size >= LEAST:
            wrong = Instruction("wrong", OPS["cosine"], each.shape, each.operands)
            each.parent.replace(each, each.parent.add(wrong))
            changed = True
    return to_proto(module) if changed else None


if __name__ == "__main__":
    from jax.extend import xla

    stage = xla.PipelineStage.PRE_SCHEDULER
    xla.register_hlo_module_transformation(transform, name="planted", stage=stage, platforms="cpu")
    _, program, *sys.argv[1:] = sys.argv[sys.argv.index("-c") :]
    exec(program)
