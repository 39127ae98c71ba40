"""An interpreter whose XLA has a pass of ours with faults in it, whatever its version.

The pass takes `sine` for `cosine` on 1,000 elements or more. It dies at a `cbrt`, and refuses a
`tan`.
"""

import os
import shlex
import sys

LEAST = 1000
PASS = "apply-xla-transforms"  # and from jaxlib 0.12 on, a number that differs in each compile
_off = [""]


def interpreter(folder):
    path = folder / "python"
    path.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-P", __file__])} "$@"\n')
    path.chmod(0o755)
    return str(path)


def transform(proto):
    from hlokit.formats.proto.modules import from_proto, to_proto
    from hlokit.ir.instruction import Instruction
    from hlokit.ops import OPS

    if PASS in _off[0]:
        return None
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


def noting_what_is_off(make_options):
    def noting(*arguments):
        options = make_options(*arguments)
        _off[0] = options.executable_build_options.debug_options.xla_disable_hlo_passes
        return options

    return noting


def plant(platform):
    from jax.extend import xla

    stage = xla.PipelineStage.PRE_SCHEDULER
    xla.register_hlo_module_transformation(
        transform, name="planted", stage=stage, platforms=platform
    )


if __name__ == "__main__":
    from hlokit.backends.xla import runtime

    runtime.open_platform = plant  # any earlier, and JAX would start before it is configured
    runtime._options = noting_what_is_off(runtime._options)
    _, program, *sys.argv[1:] = sys.argv[sys.argv.index("-c") :]
    exec(program)
