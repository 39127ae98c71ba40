"""The layer of an instruction that reads a weight: from the weight's path, or from the classes on
its stack where a library's own `jit` has flattened the model."""

from __future__ import annotations

import collections
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence

from hlokit.analysis.paths import parameter_paths
from hlokit.analysis.source_lines import Stack
from hlokit.ir.instruction import Instruction
from hlokit.ir.metadata import Frame
from hlokit.ir.module import Module

Layer = tuple[str, ...]
Reads = Mapping[Instruction, Sequence[Instruction]]  # the weights that each reads
Stacks = Mapping[Instruction, Stack]  # outermost first
_PART = re.compile(r"""[^][./'"\\]+""")


def is_call(frame: Frame) -> bool:
    return frame.function.endswith(".__call__")


def shared_start(layers: Iterable[Sequence[str]]) -> Layer:
    alike = itertools.takewhile(lambda names: len(set(names)) == 1, zip(*layers))
    return tuple(names[0] for names in alike)


def named_layers(module: Module, reads: Reads, stacks: Stacks) -> dict[Instruction, Layer]:
    """`model.blocks[0].up.kernel.value` gives `blocks.0/up`."""
    paths = dict(zip(module.entry.parameters, map(_owner, parameter_paths(module))))
    found = {}
    for instruction, weights in reads.items():
        owners = [paths[each] for each in weights if paths.get(each)]
        if owners and instruction.called_computations and instruction.op.calls_whole:
            model = max(owners, key=len)[0]
            found[instruction] = shared_start([x for x in owners if x[0] == model])
        elif owners:
            found[instruction] = max(owners, key=len)
    # Other arguments, such as a batch, are read too, but have short paths.
    found = {each: layer for each, layer in found.items() if layer[1:]}
    spare = (len(layer) + 1 - sum(map(is_call, stacks[each])) for each, layer in found.items())
    root = min(len(shared_start(found.values())), max(min(spare, default=0), 1))
    return {each: layer[root:] for each, layer in found.items()}


def _owner(path: str | None) -> Layer:
    """A number stays with the name of its list. A path that ends in one names nothing."""
    parts = _PART.findall(path or "")
    if parts[-1:] in (["value"], ["raw_value"]):
        parts.pop()
    if not parts or parts.pop().isdigit():
        return ()
    names: list[str] = []
    for part in parts:
        names.append(f"{names.pop()}.{part}" if part.isdigit() and names else part)
    return tuple(names)


def numbered_layers(reads: Reads, forward: Stacks) -> dict[Instruction, Layer]:
    """`Block_1/Linear_0`, as Linen would name it. `forward` is in the order of the run."""
    alike: dict[tuple[Stack, str], dict[Instruction, None]] = collections.defaultdict(dict)
    for instruction, stack in forward.items():
        alike[stack, instruction.opcode][reads[instruction][-1]] = None
    # A compiler may reorder the layers' work, but not their arguments.
    weights = [(stack, sorted(read, key=_number)) for (stack, _), read in alike.items()]
    # How often a layer is called from one place shows in the weights that its innermost calls read.
    most: dict[Stack, int] = collections.Counter()
    for stack, read in weights:
        site = stack[: _calls(stack)[-1]]
        most[site] = max(most[site], len(read))
    counts: dict[Stack, int] = {}
    outer = {stack[:at] for stack, _ in weights for at in _calls(stack)[:-1]}
    for stack, _ in weights:
        calls = _calls(stack)
        for at in calls if stack[: calls[-1]] not in outer else ():
            counts[stack[:at]] = min(counts.get(stack[:at], len(reads)), most[stack[: calls[-1]]])

    around_all = {x for x in counts if counts[x] == 1 and all(e[: len(x)] == x for e, _ in weights)}
    numbers: dict[object, dict[object, int]] = collections.defaultdict(dict)
    layers: dict[Instruction, Layer] = {}
    for stack, read in weights:
        calls = _calls(stack)
        # An input of the model is read like a weight, but only once where weights are many.
        for turn, weight in enumerate(read) if len(read) % counts[stack[: calls[-1]]] == 0 else ():
            layer: Layer = ()
            for at in (each for each in calls if stack[:each] not in around_all):
                kind = stack[at].function.split(".")[-2]
                siblings, call = numbers[layer, kind], turn * counts[stack[:at]] // len(read)
                layer += (f"{kind}_{siblings.setdefault((stack[:at], call), len(siblings))}",)
            layers.update({weight: layer} if layer else {})
    return {x: layers[weight] for x, read in reads.items() for weight in read if weight in layers}


def _calls(stack: Stack) -> list[int]:
    return [at for at, frame in enumerate(stack) if is_call(frame)]


def _number(weight: Instruction) -> int:
    return int(weight["number"]) if weight.opcode == "parameter" else 0
