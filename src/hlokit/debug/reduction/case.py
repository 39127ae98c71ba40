"""What the reducer shrinks: a module, with its arguments if it has real ones."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from hlokit.analysis.sharding.partitioning import is_whole
from hlokit.backends.interface import RunOptions
from hlokit.debug.cutting import values_of
from hlokit.fake_data.arguments import fake_arguments
from hlokit.ir.instruction import Instruction
from hlokit.ir.literal import Literal
from hlokit.ir.module import Module
from hlokit.ir.shape import Shape
from hlokit.ir.value import Value
from hlokit.ops import OPS
from hlokit.replay.inputs import Inputs

_SOURCES = frozenset({"parameter", "constant", "opt-barrier", "tuple", "get-tuple-element"})
_DECORATIONS = ("sharding", "frontend_attributes", "backend_config", "origin", "statistics")


class Case:
    """With no `arguments` of its own a case runs on fake ones, as `hlo run` would give it."""

    def __init__(
        self, module: Module, arguments: tuple[Value, ...] | None, options: RunOptions
    ) -> None:
        self.module = module
        self.arguments = arguments
        self.options = options

    def copy(self) -> tuple[Case, Mapping[Instruction, Instruction]]:
        """A case that may be edited, and the copy of each instruction."""
        module = self.module.clone()
        copies = dict(zip(self.module.instructions(), module.instructions()))
        return Case(module, self.arguments, self.options), copies

    @functools.cached_property
    def actual_arguments(self) -> tuple[Value, ...]:
        return (
            fake_arguments(self.module, self.options.seed)
            if self.arguments is None
            else self.arguments
        )

    def values_of(self, instructions: Sequence[Instruction]) -> tuple[Value, ...]:
        inputs = Inputs([self.actual_arguments], "snapshot")
        return values_of(instructions, inputs, self.options).devices[0]

    @functools.cached_property
    def cost(self) -> tuple[int, ...]:
        """Each accepted candidate costs less than the last, so the search ends."""
        instructions = list(self.module.instructions())
        working = [each for each in instructions if each.opcode not in _SOURCES]
        return (
            sum(each.opcode in ("while", "conditional") for each in working),
            len(working),
            len(instructions),
            sum(each.shape.nbytes for each in instructions),
            sum(each.opcode == "constant" and each.shape.rank > 0 for each in instructions),
            sum(bool(each.metadata) + len(decorations(each)) for each in instructions),
            self.module["is_scheduled"],
        )


def decorations(instruction: Instruction) -> list[str]:
    return [name for name in _DECORATIONS if name in instruction.attributes]


def frozen(module: Module, shape: Shape, value: Value) -> Instruction:
    """Adds `value` to the entry, behind a barrier so that a compiler cannot fold it away."""
    add = module.entry.add
    if shape.is_tuple:  # StableHLO has no constant of a tuple
        parts = tuple(frozen(module, *each) for each in zip(shape.tuple_shapes, value))
        return add(Instruction("inputs", OPS["tuple"], shape, parts))
    literal = Literal.from_value(value, shape)
    constant = add(Instruction("data", OPS["constant"], shape, (), {"literal": literal}))
    return add(Instruction("input", OPS["opt-barrier"], shape, (constant,)))


def freeze_arguments(module: Module, arguments: Sequence[Value]) -> None:
    """Puts the arguments into the module, so that its text alone reproduces a run."""
    entry = module.entry
    entry.set_root(entry.root)
    is_sharded = is_whole(module)
    for parameter, value in reversed(list(zip(entry.parameters, arguments))):
        data = frozen(module, parameter.shape, value)
        entry.replace(parameter, _sharded_like(parameter, data) if is_sharded else data)
    module.forget_signature()


def _sharded_like(parameter: Instruction, data: Instruction) -> Instruction:
    shardy = dict(parameter["frontend_attributes"]).get("xla.sdy.sharding")
    if not (parameter["sharding"] or shardy):
        return data
    attributes = {"custom_call_target": "Sharding"}
    mark = Instruction("sharded", OPS["custom-call"], data.shape, (data,), attributes)
    mark["sharding"] = parameter["sharding"]
    if shardy:
        listed = f"#sdy.sharding_per_value<[{shardy.removeprefix('#sdy.sharding')}]>"
        mark["frontend_attributes"] = (("xla.sdy.sharding", listed),)
    return data._owner().add(mark)
