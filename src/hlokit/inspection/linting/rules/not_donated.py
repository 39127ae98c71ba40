"""`not-donated`: an argument that its own new version could replace, and donations in vain."""

from __future__ import annotations

from collections.abc import Iterator

from hlokit.analysis.costs import beneath_bitcasts, data_bytes, results, unpadded_size
from hlokit.analysis.paths import parameter_paths
from hlokit.analysis.place import Place
from hlokit.analysis.producers import maker, producers, rearranged
from hlokit.inspection.linting.copies import is_plain_copy
from hlokit.inspection.linting.findings import LintCost, Waste
from hlokit.inspection.linting.subject import Stage, Subject, array_of, where
from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import Shape

_SMALLEST = 1 << 20  # bytes, of all such arguments together


def obstacle(subject: Subject, reason: str) -> str | None:
    return "this is only a part of a module" if subject.latest.module.source.is_excerpt else None


def find(subject: Subject) -> Iterator[Waste]:
    stage = subject.latest
    module, parameters = stage.module, stage.module.entry.parameters
    aliases = module["input_output_alias"]
    aliased = {parameters[each.number] for each in aliases}
    offered = {
        parameters[n] for n in (*(e.number for e in module["buffer_donor"]), *subject.donated)
    }
    taken = {each.output_index for each in aliases}
    outputs = {
        at: e for at, e in module.entry.root.shape.leaves() if at not in taken and e.is_array
    }
    unused = [each for each in parameters if each in offered - aliased and each.shape.is_array]
    if not subject.optimized:  # XLA will pair those of one size
        for donor in list(unused):
            fits = (at for at, e in outputs.items() if unpadded_size(e) == data_bytes(donor))
            if (at := next(fits, None)) is not None:
                del outputs[at]
                unused.remove(donor)
    free = {each for each in parameters if each.shape.is_array} - offered - aliased
    if any(paths := parameter_paths(module)):  # JAX passes a captured array as one with no name
        free -= {each for each, path in zip(parameters, paths) if not path}
    found = [*_kept(stage, free, outputs), *(_unused(stage, each, outputs) for each in unused)]
    if sum(each.cost.bytes for each in found) >= _SMALLEST:
        yield from found
    if subject.optimized:
        yield from _copied_back(stage)


def _cost(stage: Stage, size: int) -> LintCost:
    return LintCost("memory", size / (stage.peak or 1), size // stage.devices)


def _changes(instruction: Instruction) -> tuple[Instruction, ...]:
    """The operands of which it may be a new version."""
    op = instruction.op
    if op.opcode in ("broadcast", "gather"):
        return ()
    if op.elementwise or op.collective or op.opcode == "copy-start":
        return instruction.operands
    return instruction.operands[:1] if op.updates and op.calls else rearranged(instruction)


def _kept(
    stage: Stage, free: set[Instruction], outputs: dict[tuple[int, ...], Shape]
) -> Iterator[Waste]:
    """A gradient has its parameter's shape too, but the caller still needs the parameter."""
    root, shapes = Place(stage.module.entry.root), {each.shape.plain for each in free}
    for index, shape in outputs.items():
        if shape.plain not in shapes or unpadded_size(shape) < 1024:
            continue
        way = []
        for place in producers(root, _changes, index):
            way.append(place)
            if (argument := place.instruction) in free and argument.shape.plain is shape.plain:
                free.remove(argument)
                name = stage.argument(argument)
                made = next((each for each in way if each.source), way[0])
                yield Waste(
                    "kept",
                    f"the argument {name}, {array_of(argument)}, is not donated",
                    f"{where(made)} makes its new version in a second buffer",
                    "name it in donate_argnums, unless the caller needs the old value afterwards",
                    _cost(stage, data_bytes(argument)),
                    place,
                    made,
                )
                break


def _unused(stage: Stage, argument: Instruction, outputs: dict[tuple[int, ...], Shape]) -> Waste:
    root, cause, blamed = Place(stage.module.entry.root), "no result has its shape and type", None
    for index, shape in outputs.items():
        if shape.rank == argument.shape.rank and unpadded_size(shape) >= 1024:
            way = list(producers(root, _changes, index))
            if any(each.instruction is argument for each in way):
                blamed = next((each for each in way if each.source), None)
                cause = f"its new version is {shape.plain} on each device, and needs another buffer"
                break
    return Waste(
        "unused",
        f"the donation of {stage.argument(argument)}, {array_of(argument)}, is not used",
        cause,
        "return it with the same shape, type and sharding",
        _cost(stage, data_bytes(argument)),
        Place(argument),
        blamed,
    )


def _copied(each: Instruction) -> tuple[Instruction, ...]:
    return each.operands if is_plain_copy(each) else ()


def _stacking(result: Place) -> Place | None:
    """The outermost loop that makes it."""
    for made in producers(result, _copied):
        for depth, call in enumerate(made.path):
            if call.caller.opcode == "while":
                return Place(call.caller, made.path[:depth])
    return None


def _copied_back(stage: Stage) -> Iterator[Waste]:
    """XLA honours an alias at any price: it may copy the argument away, or the result into it."""
    entry = stage.module.entry
    outputs, parameters = results(entry), entry.parameters
    for alias in stage.module["input_output_alias"]:
        argument, at = parameters[alias.number], (*alias.output_index, 0)[0]
        if data_bytes(argument) < _SMALLEST or at >= len(outputs) or len(alias.output_index) > 1:
            continue
        ends = (beneath_bitcasts(outputs[at]), *argument.users)
        if not (copy := next(filter(is_plain_copy, ends), None)):
            continue
        made = maker(Place(outputs[at]), _copied)
        if loop := _stacking(Place(outputs[at])):
            made = loop
            cause = f"the loop at {where(made)} reads it while it stacks the new version beside it"
            advice = "carry it as the loop's state and update it there, instead of scanning over it"
        else:
            cause = f"its old value is still read after {where(made)} begins to write the new one"
            advice = "read from the new version instead, or return only what changes"
        yield Waste(
            (made.source, advice),
            f"the donated {stage.argument(argument)}, {array_of(argument)}, is copied all the same",
            cause,
            advice,
            _cost(stage, data_bytes(argument)),
            Place(copy),
            made,
        )
