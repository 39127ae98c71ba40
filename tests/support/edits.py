"""Disguised copies of modules, and edits that each should be one finding of `diff`.

An edit gives the kind of its finding and the instruction, or None where it does not apply.
"""

import heapq

from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction
from hlokit.ir.literal import Literal
from hlokit.ir.module import Module
from hlokit.ops import OPS

_OTHER_OPCODE = {"add": "subtract", "multiply": "add", "subtract": "maximum", "maximum": "minimum"}


def disguised(module, chance):
    """A copy with other names, another order and no metadata, and each instruction's copy."""
    copies, computations = {}, {}
    for computation in module.post_order():
        order = _shuffled(computation, chance)
        for each in order:
            copy = copies[each] = each.clone(*map(copies.get, each.operands))
            copy.name, copy.metadata = f"v{len(copies)}", None
            copy._control_predecessors = tuple(map(copies.get, each.control_predecessors))
            for attribute in each.op.calls:
                if called := each.attributes.get(attribute.name):
                    copy[attribute.name] = computations.get(called) or [
                        *map(computations.get, called)
                    ]
        computations[computation] = Computation(
            f"c{len(computations)}",
            map(copies.get, order),
            copies[computation.root],
            execution_thread=computation.execution_thread,
        )
    entry = computations[module.entry]
    return Module("other", computations.values(), entry, attributes=module.attributes), copies


def _shuffled(computation, chance):
    missing = {each: len(set(each.predecessors())) for each in computation}
    later = {each: [] for each in missing}
    for each in missing:
        for earlier in dict.fromkeys(each.predecessors()):
            later[earlier].append(each)
    ready = sorted((chance.random(), each) for each, count in missing.items() if not count)
    order = []
    while ready:
        order.append(heapq.heappop(ready)[1])
        for each in later[order[-1]]:
            missing[each] -= 1
            if not missing[each]:
                heapq.heappush(ready, (chance.random(), each))
    return order


def insert_multiply(at):
    # Next to another square, either could be called the new one.
    is_ambiguous = any(
        e.opcode == "multiply" and len(set(e.operands)) == 1 for e in (at, *at.users)
    )
    if at.shape.is_array and at.users and not is_ambiguous:
        added = at.parent.add(Instruction("inserted", OPS["multiply"], at.shape, (at, at)))
        at.replace_all_uses_with(added)
        return "added", added


def bypass(at):
    is_plain = len(at.operands) == 1 and at.shape is at.operands[0].shape and at.users
    if is_plain and at.op is not at.operands[0].op and all(at.op is not u.op for u in at.users):
        at.parent.replace(at, at.operands[0])
        return "removed", at


def change_opcode(at):
    if at.opcode in _OTHER_OPCODE:
        at.op = OPS[_OTHER_OPCODE[at.opcode]]
        return "changed", at


def change_constant(at):
    if at.opcode == "constant" and (data := at["literal"].data):
        at["literal"] = Literal(at.shape, bytes([data[0] ^ 1]) + data[1:])
        return "changed", at


def swap_operands(at):
    if at.opcode in ("subtract", "divide") and at.operands[0] is not at.operands[1]:
        at.set_operands(*at.operands[::-1])
        return "changed", at


EDITS = (insert_multiply, bypass, change_opcode, change_constant, swap_operands)


def edit_five(module, chance, originals):
    """Makes one edit of each kind, none next to another. Gives each finding's kind and name."""
    instructions, touched, expected = list(module.instructions()), set(), set()
    for edit in EDITS:
        for at in chance.sample(instructions, len(instructions)):
            around = {at, *at.operands, *at.users}
            if touched.isdisjoint(around) and (made := edit(at)):
                kind, subject = made
                expected.add((kind, (originals[subject] if kind == "removed" else subject).name))
                touched |= around
                break
    return expected
