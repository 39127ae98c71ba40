"""`wide-product`: an f32 or f64 product in a program of narrower ones, and where it was widened."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator

from hlokit.analysis.chips import CHIPS
from hlokit.analysis.costs import data_bytes
from hlokit.analysis.place import Place
from hlokit.analysis.platforms import CPU
from hlokit.analysis.producers import beside, maker, producers, rearranged
from hlokit.analysis.products import factors, is_product, precision_of, rate_of
from hlokit.analysis.source_lines import in_library, short_line
from hlokit.analysis.visits import Visit
from hlokit.inspection.linting.findings import Waste
from hlokit.inspection.linting.subject import Stage, Subject, where
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction

_OPCODES = "dot", "convolution", "ragged-dot", "custom-call"
_LEAST_FLOPS = 10**6
_COMMON = 0.25  # the share of all FLOPs from which a narrow type is the program's own


def find(subject: Subject) -> Iterator[Waste]:
    stage = subject.earliest
    products = [(v, e) for v, e in stage.visited(*_OPCODES) if v.runs and is_product(e)]
    types = {each: _type(stage, visit.place(each)) for visit, each in products}
    flops = Counter[ElementType]()
    for visit, each in products:
        flops[types[each]] += visit.weight * stage.model.once[each][0]
    common = [e for e, count in flops.items() if e.is_float and count >= _COMMON * flops.total()]
    usual = min(common, key=lambda each: each.bits, default=ElementType.F64)
    has_casts = any(map(_widens, stage.by_opcode.get("convert", ())))
    origins: dict[Instruction, Place] = {}  # of the wide products so far
    for visit, each in products:
        wide, count = types[each], visit.weight * stage.model.once[each][0]
        # Whoever asks for a precision has chosen the type too.
        if not wide.is_float or wide.bits < 32 or precision_of(each) != "default":
            continue
        if count < _LEAST_FLOPS or not (has_casts or usual.bits < wide.bits):
            continue
        place = visit.place(each)
        cast = _cast_factor(place, wide)
        narrow = cast.instruction.operands[0].shape.element_type if cast else usual
        if narrow.bits < wide.bits:
            origins[each] = _origin(place, wide, origins) or cast or place
            yield _waste(stage, visit, each, wide, narrow, origins[each])


def _widens(each: Instruction) -> bool:
    if each.opcode != "convert":
        return False
    before, after = each.operands[0].shape.element_type, each.shape.element_type
    return before.is_float and after.is_float and 16 <= before.bits < after.bits


def _makers(product: Place) -> list[Place]:
    return [maker(beside(product, each), _moved) for each in factors(product.instruction)]


def _moved(each: Instruction) -> tuple[Instruction, ...]:
    return rearranged(each)[:1]


def _type(stage: Stage, product: Place) -> ElementType:
    """As the user wrote it. XLA:CPU widens narrow products itself, with casts that have no name."""
    types = [each.shape.element_type for each in factors(product.instruction)]
    if stage.platform is CPU:
        made = [each.instruction for each in _makers(product)]
        if all(map(_widens, made)) and not all(each.metadata for each in made):
            types = [each.operands[0].shape.element_type for each in made]
    return max(types, key=lambda each: each.bits)


def _cast_factor(product: Place, wide: ElementType) -> Place | None:
    casts = (each for each in _makers(product) if _widens(each.instruction))
    return next((each for each in casts if each.instruction.shape.element_type is wide), None)


def _origin(product: Place, wide: ElementType, known: dict[Instruction, Place]) -> Place | None:
    """The nearest cast or wide argument behind the factor that made the other one be cast."""

    def onward(each: Instruction) -> list[Instruction]:
        return [e for e in each.operands if e.shape.element_type is wide and not _widens(each)]

    made = [each for each in _makers(product) if not _widens(each.instruction)]
    argument = None
    for start in sorted(made, key=lambda each: each.instruction.opcode == "parameter"):
        for each in producers(start, onward):
            at = each.instruction
            if at in known or (_widens(at) and at.shape.size > 1):
                return known.get(at, each)
            if is_product(at) and not onward(at):  # it was asked for a wide result
                return each
            if at.opcode in ("parameter", "constant") and at.shape.size > 1:
                argument = argument or each
    return argument


def _explained(
    stage: Stage, origin: Place, wide: ElementType, narrow: ElementType
) -> tuple[str, str]:
    at = origin.instruction
    if at.opcode in ("parameter", "constant"):
        name = f"the argument {stage.argument(at)}" if at.opcode == "parameter" else "a constant"
        return f"{name} is {wide}, and promotes what it meets", f"cast it to {narrow} first"
    if not _widens(at):
        cause = f"{where(origin)} gives {wide}, and nothing casts that back"
        return cause, f"cast its result to {narrow} before the next product"
    cause = f"{at.operands[0].shape.element_type} is widened at {where(origin)}"
    if partner := _partner(origin, wide):
        name = stage.argument(partner)
        cause += f", where it meets the {wide} argument {name}"
        return cause, f"cast {name} to {narrow}, or cast back before the product"
    if called := [*itertools.takewhile(in_library, origin.stack)]:
        cause += f", in {short_line(called[-1])}"
        return cause, f"give that layer dtype={narrow.dtype_name}, or cast back before the product"
    advice = f"cast back to {narrow} before the product; preferred_element_type keeps its sums wide"
    return cause, advice


def _partner(cast: Place, wide: ElementType) -> Instruction | None:
    users = [user for user in cast.instruction.users if user.op.elementwise]
    others = (each for user in users for each in user.operands if each is not cast.instruction)
    made = (maker(beside(cast, each), _moved).instruction for each in others)
    return next((e for e in made if e.opcode == "parameter" and e.shape.element_type is wide), None)


def _waste(
    stage: Stage,
    visit: Visit,
    product: Instruction,
    wide: ElementType,
    narrow: ElementType,
    origin: Place,
) -> Waste:
    chip, place = stage.chip or CHIPS["a100"], visit.place(product)
    flops, speeds = stage.model.once[product][0], stage.model.speeds
    size = data_bytes(*factors(product))
    saved = size - size * narrow.bits // wide.bits

    def seconds(element_type: ElementType, moved: int) -> float:
        slowness = chip.product_flops["bf16"] / rate_of(chip, element_type)
        return max(flops * slowness / speeds.product_flops, moved / speeds.bytes_moved)

    cost = stage.moving(visit, saved, seconds(wide, size) - seconds(narrow, size - saved))
    made_wide = f"its factors are made in {wide}", f"cast them to {narrow} first"
    return Waste(
        origin.source or origin.instruction if origin.instruction.operands else (wide, narrow),
        f"the product at {where(place)} is in {wide}, where {narrow} is at hand",
        *(made_wide if origin == place else _explained(stage, origin, wide, narrow)),
        cost._replace(flops=visit.weight * flops // stage.devices),
        place,
        origin if origin.source else None,
    )
