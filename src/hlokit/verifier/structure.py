"""The graphs themselves: names, edges, order, parameter numbers and recursion."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from hlokit.ir.computation import Computation
from hlokit.ir.graph import post_order
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import MODULE_ATTRIBUTES, Module
from hlokit.ops import expect
from hlokit.ops.well_formed import check_attribute
from hlokit.verifier.audit import Audit

Node = TypeVar("Node")


def check_module(audit: Audit) -> None:
    if not audit.apply(_check_header, audit.module):
        audit.conclude()  # every later rule may read the header
    _check_names(audit, audit.module.computations)


def _check_header(module: Module) -> None:
    for name, value in module.attributes.items():
        if name in MODULE_ATTRIBUTES:
            check_attribute(MODULE_ATTRIBUTES[name], value)
    for name in ("replica_count", "num_partitions"):
        expect.within(name, module[name], 1)
    if module.entry.parent is not module:
        raise expect.refusal("ownership", f"its entry '{module.entry.name}' is not in it")


def _check_names(audit: Audit, named: Sequence[Instruction] | Sequence[Computation]) -> None:
    if len({each.name for each in named}) == len(named):
        return
    taken = set()
    for each in named:
        if each.name in taken:
            audit.report(each, expect.refusal("unique-name", "an earlier one has the same name"))
        taken.add(each.name)


def check_graph(audit: Audit, computation: Computation, listed: Sequence[Instruction]) -> bool:
    """Whether the computation has a root, and every edge stays inside it."""
    if not listed:
        audit.report(computation, expect.refusal("root", "it has no instructions"))
        return False
    if computation.root not in computation:
        message = f"its root '{computation.root.name}' is not one of its instructions"
        audit.report(computation, expect.refusal("root", message))
        return False
    _check_names(audit, listed)
    earlier: set[Instruction] = set()
    all_earlier, add = earlier.issuperset, earlier.add
    for each in listed:
        if not all_earlier(each._operands + each._control_predecessors):
            return _check_disorder(audit, computation)
        add(each)
    return True


def _check_disorder(audit: Audit, computation: Computation) -> bool:
    """Something is listed before what it waits for, which is harmless if that is all."""
    listed = computation.instructions
    edges = [(each, earlier) for each in listed for earlier in each.predecessors()]
    foreign = [(each, earlier) for each, earlier in edges if earlier not in computation]
    for each, earlier in foreign:
        message = f"it uses '{earlier.name}', which is not in this computation"
        audit.report(each, expect.refusal("ownership", message))
    if foreign:
        return False
    cycles = list(_back_edges(listed, Instruction.predecessors))
    for each, earlier in cycles:
        audit.report(each, expect.refusal("cycle", f"it depends on itself, by '{earlier.name}'"))
    if audit.module["is_scheduled"] and not cycles:
        place = {each: at for at, each in enumerate(listed)}
        for each, earlier in edges:
            if place[earlier] > place[each]:
                message = f"it is scheduled before '{earlier.name}', which it waits for"
                audit.report(each, expect.refusal("schedule", message))
    return not cycles


def _back_edges(
    nodes: Iterable[Node], before: Callable[[Node], Iterable[Node]]
) -> Iterator[tuple[Node, Node]]:
    """The edges that close cycles: no order can put them right."""
    done: set[Node] = set()
    for node in post_order(nodes, before):
        if not done.issuperset(before(node)):
            yield from ((node, earlier) for earlier in before(node) if earlier not in done)
        done.add(node)


def check_numbers(audit: Audit, parameters: Sequence[Instruction]) -> bool:
    """Whether the parameters are numbered from 0, with none missing or repeated."""
    free = set(range(len(parameters)))
    for each in parameters:
        number = each._attributes["number"]
        if number not in free:
            missing = min(free.difference(other["number"] for other in parameters))
            hint = "parameters count from 0, each number once"
            audit.report(
                each, expect.breach("parameter-number", "its number", missing, number, hint)
            )
            return False
        free.remove(number)
    return True


def check_recursion(audit: Audit, callers: Sequence[Instruction]) -> None:
    calls: dict[Computation, dict[Computation, Instruction]] = {}
    for each in callers:
        for called in each.called_computations:
            calls.setdefault(each._owner(), {}).setdefault(called, each)
    for caller, called in _back_edges(calls, lambda each: calls.get(each, ())):
        message = f"it calls '{called.name}', which leads back here; HLO has no recursion"
        audit.report(calls[caller][called], expect.refusal("recursion", message))
