"""From HLO to the graph: calls are inlined, tuples flattened, and the rules applied."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence

from hlokit.analysis.dataflow import Dataflow, same_value
from hlokit.backends.builtin.native import (  # noqa: F401
    complex_numbers,
    contraction,
    fft,
    lapack,
    movement,
    random_bits,
    reduction,
    scans,
    scatter,
    sorting,
    tiles,
    windows,
)
from hlokit.backends.builtin.native.callbacks import Callback, called_back
from hlokit.backends.builtin.native.graph import Block, Branches, Form, Loop, Node, Tree
from hlokit.backends.builtin.native.partition import Expansions, inlined
from hlokit.backends.builtin.native.rules import lower, rule, rule_for
from hlokit.backends.builtin.native.values import (
    arrays_of,
    as_declared,
    as_tree,
    constant_of,
    zeros,
)
from hlokit.ir.calls import CALLS
from hlokit.ir.computation import Computation
from hlokit.ir.element_type import ElementType
from hlokit.ir.graph import post_order
from hlokit.ir.instruction import Instruction
from hlokit.ir.value import leaves

__all__ = ["Lowering", "rule_for"]

_LEAST_INHERITED = 64  # elements: a smaller result of a branch is simply copied


class Lowering:
    """Recurses on the nesting of calls, which `coverage` bounds."""

    def __init__(
        self,
        expansions: Expansions,
        called_back: Container[Instruction],
        trips: Callable[[Instruction], float],
    ) -> None:
        self._expansions, self._called_back, self._trips = expansions, called_back, trips
        self.callbacks: list[Callback] = []
        self.loops: list[Instruction] = []

    def run(
        self, block: Block, instructions: Iterable[Instruction], values: dict[Instruction, Tree]
    ) -> None:
        """Adds the value of each instruction to `values`."""
        for instruction in instructions:
            if instruction in values:
                continue
            opcode, shape = instruction.op.opcode, instruction.shape
            if shape.is_array and shape.size == 0:
                nothing = block.blank(shape.element_type.component, 0)
                values[instruction] = as_tree(shape, iter([nothing, nothing]))
                continue
            operands = [values[each] for each in instruction.operands]
            if opcode == "constant":
                value = constant_of(block, instruction["literal"])
            elif opcode == "while":
                value = self._while(block, instruction, *operands)
            elif opcode == "conditional":
                value = self._conditional(block, instruction, *operands)
            elif opcode == "async-start":  # its work is done at once, and rides to its done
                result = self._call(block, instruction["calls"], operands)
                value = (
                    tuple(operands),
                    result,
                    *(zeros(block, x) for x in shape.tuple_shapes[2:]),
                )
            elif called := inlined(instruction, self._expansions):
                value = self._call(block, called[0], operands)
            elif instruction in self._called_back:
                value = called_back(block, instruction, operands, len(self.callbacks))
                self.callbacks.append(Callback(instruction))
            else:
                value = lower(block, instruction, operands, self._call)
            values[instruction] = as_declared(block, value, shape)

    def _call(self, block: Block, computation: Computation, arguments: Sequence[Tree]) -> Tree:
        values = {
            parameter: as_declared(block, argument, parameter.shape)
            for parameter, argument in zip(computation.parameters, arguments)
        }
        self.run(block, post_order([computation.root], lambda each: each.operands), values)
        return values[computation.root]

    def _while(self, block: Block, instruction: Instruction, initial: Tree) -> Tree:
        shape = instruction.shape
        flat = list(leaves(as_declared(block, initial, shape)))
        # A loop that changes nothing still has to run, inside this one too: it may never end.
        flow = Dataflow(same_value, CALLS)
        indices = [index for index, leaf in shape.leaves() for _ in arrays_of(leaf)]
        sized = {at: index for at, index in enumerate(indices) if flat[at].size}
        carried = [at for at in sized if not flow.is_unchanged(instruction, sized[at])] or [*sized]
        starts = tuple(block.own(flat[at]) for at in carried)
        state = [(each.type, each.size) for each in starts]

        def with_state(nodes: Sequence[Node]) -> Tree:
            changed = dict(zip(carried, nodes))
            return as_tree(shape, (changed.get(at, each) for at, each in enumerate(flat)))

        def enter(inner: Block, role: str) -> Tree:
            return self._call(inner, instruction[role], [with_state(inner.take(state))])

        condition, body = Block(block, repeats=True), Block(block, repeats=True)
        loop = Loop(condition, body, len(self.loops), self._trips(instruction))
        self.loops.append(instruction)
        loop.condition.results = [enter(loop.condition, "condition")]
        results = list(leaves(as_declared(loop.body, enter(loop.body, "body"), shape)))
        loop.body.results = [results[at] for at in carried]
        return with_state(block.place(Form.WHILE, ElementType.TUPLE, 0, starts, loop).split(state))

    def _conditional(
        self, block: Block, instruction: Instruction, index: Node, *arguments: Tree
    ) -> Tree:
        shape, branches = instruction.shape, []
        if index.type is ElementType.PRED:
            index = block.map("not", index)
        heirs: dict[Node, int] = {}
        for computation, argument in zip(instruction["branch_computations"], arguments):
            branches.append(branch := Block(block))
            result = as_declared(branch, self._call(branch, computation, [argument]), shape)
            branch.results = list(leaves(result))
            for at, each in enumerate(branch.results):
                origin = _origin(each, branch)
                if origin and origin.size >= _LEAST_INHERITED and at not in heirs.values():
                    heirs.setdefault(origin, at)
        operands = (block.convert(index, ElementType.S32), *heirs)
        detail = Branches(tuple(branches), tuple(heirs.values()))
        node = block.place(Form.CONDITIONAL, ElementType.TUPLE, 0, operands, detail)
        return as_tree(shape, iter(node.split(arrays_of(shape))))


def _origin(node: Node, branch: Block) -> Node | None:
    """The array from outside the branch that `node` is, or is an update of."""
    while node.block is branch:
        if node.form is Form.UPDATE:
            node = node.operands[0]
        elif node.form is Form.PART and (whole := node.operands[0]).targets:
            at = whole.parts.index(node)
            heirs = whole.detail.heirs if whole.form is Form.CONDITIONAL else range(at + 1)
            if at not in heirs:
                return None
            node = whole.targets[heirs.index(at)]
        else:
            return None
    return node


@rule("tuple", takes_empty=True, types="any")
def _tuple(block: Block, instruction: Instruction, *parts: Tree) -> Tree:
    return parts


@rule("get-tuple-element", types="any")
def _get_tuple_element(block: Block, instruction: Instruction, parts: Tree) -> Tree:
    return parts[instruction["index"]]


@rule("copy-start", types="any")
def _copy_start(block: Block, instruction: Instruction, x: Tree) -> Tree:
    return x, x, zeros(block, instruction.shape.tuple_shapes[2])


@rule("copy-done", types="any")
def _copy_done(block: Block, instruction: Instruction, state: Tree) -> Tree:
    return state[0]


@rule("async-done", takes_empty=True, types="any")
def _async_done(block: Block, instruction: Instruction, state: Tree) -> Tree:
    return state[1]
