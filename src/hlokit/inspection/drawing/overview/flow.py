"""A module as one graph, in which the loops and calls that hold layers are written out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from itertools import takewhile

from hlokit.analysis.dataflow import Position, leaves_of, sources
from hlokit.analysis.scopes import Scope, op_name
from hlokit.ir.computation import Computation
from hlokit.ir.gaps import incomplete
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module

FORWARD, BACKWARD, UPDATE = range(3)  # an update is what follows the backward pass
Folds = Callable[[Instruction], bool]  # whether it belongs to the layer that uses it


class Flow:
    """`makers` has every step after those whose values it reads. Tuples are no steps."""

    def __init__(
        self, module: Module, scopes: Mapping[Instruction, Scope], folds: Folds, is_inferred: bool
    ) -> None:
        self._is_inferred = is_inferred
        self._callers, self._incomplete = module.call_graph(), incomplete(module)
        self._entered = self._holding_scopes(module, scopes)
        self._passed: dict[Instruction, dict[tuple[int, ...], list[Instruction]]] = {}
        self.makers: dict[Instruction, list[Instruction]] = {}
        self._walk(module.entry)
        self.users: dict[Instruction, list[Instruction]] = {each: [] for each in self.makers}
        for each, makers in self.makers.items():
            for maker in makers:
                self.users[maker].append(each)
        self.results = set(self._read([module.entry.root]))
        self.position = {each: at for at, each in enumerate(self.makers)}
        self.names: dict[Instruction, tuple[str, ...]] = {}
        self.passes: dict[Instruction, int] = {}
        self.depths: dict[Instruction, int] = {}  # the longest way to it from an argument
        self.constants: set[Instruction] = set()  # and what XLA made of them alone
        self._place(scopes, folds)

    def _holding_scopes(
        self, module: Module, scopes: Mapping[Instruction, Scope]
    ) -> set[Instruction]:
        """A computation that several callers share stays closed, since it has no one place.

        So do the copies of one, which old JAXes all name after the layer that called it first.
        """
        names = {each: tuple(map(op_name, each)) for each in module.reachable()}
        copies = Counter(each for each in names.values() if any(each))
        depths: dict[Computation, int] = {}
        entered = set()
        for computation in names:
            deepest = 0
            for each in computation:
                own = len(scopes[each].names)
                if each.opcode in ("call", "while", "conditional") and each not in self._incomplete:
                    called = each.called_computations
                    inner = max(depths[e] for e in called)
                    is_copy = not op_name(each) and all(copies[names[e]] > 1 for e in called)
                    is_shared = is_copy or any(len(self._callers[e]) > 1 for e in called)
                    if inner > own and not is_shared:
                        entered.add(each)
                        own = inner
                deepest = max(deepest, own)
            depths[computation] = deepest
        return entered

    def _walk(self, entry: Computation) -> None:
        pending = [(each, False) for each in reversed(entry.instructions)]
        while pending:
            each, is_done = pending.pop()
            opcode = each.op.opcode
            if each in self._entered and not is_done:
                pending.append((each, True))
                for called in each.called_computations:
                    pending += ((inner, False) for inner in reversed(called.instructions))
            elif each not in self._incomplete and (
                is_done
                or opcode in ("tuple", "get-tuple-element", "opt-barrier")
                or (opcode == "parameter" and each.parent is not entry)
            ):
                self._passed[each] = {at: self._behind(each, at) for at in leaves_of(each.shape)}
            else:
                self.makers[each] = self._read(each.operands)

    def _read(self, operands: Iterable[Instruction]) -> list[Instruction]:
        found = []
        for operand in operands:
            if operand in self._passed:
                found += [e for makers in self._passed[operand].values() for e in makers]
            else:
                found.append(operand)
        return found

    def _behind(self, passing: Instruction, index: tuple[int, ...]) -> list[Instruction]:
        found: list[Instruction] = []
        for source in sources(passing, index, self._callers):
            maker, part = _without_going_round(passing, source)
            found += self._passed[maker][part] if maker in self._passed else [maker]
        found = list(dict.fromkeys(found))
        return found[-1:] if passing.opcode == "while" else found  # what the body leaves

    def _place(self, scopes: Mapping[Instruction, Scope], folds: Folds) -> None:
        unnamed = []
        for each, makers in self.makers.items():
            scope = scopes[each]
            latest = max([self.passes[e] for e in makers], default=FORWARD)
            if folds(each):
                unnamed.append(each)
                if each.opcode != "parameter" and self.constants.issuperset(makers):
                    self.constants.add(each)
            elif scope.differentiated:
                latest = BACKWARD if scope.backward else FORWARD
            elif latest:
                latest = UPDATE
            self.names[each], self.passes[each] = scope.names, latest
            self.depths[each] = 1 + max([self.depths[e] for e in makers], default=0)
        for each in reversed(unnamed):
            users = self.first_users(each)
            # Weight decay reads a weight without waiting for the backward pass, but is no layer.
            users = [e for e in users if scopes[e].differentiated and self.names[e]] or users
            used = [self.names[e] for e in users]
            # Inferred layers are stretches, and one must not hold what an earlier step reads.
            if used := used if self._is_inferred else list(filter(None, used)):
                # Without scopes there is no telling the backward pass, which reads every weight.
                is_weight = self._is_inferred and not self.makers[each]
                is_shared = not is_weight and each not in self.constants
                self.names[each] = _common(used) if is_shared else used[0]

    def stand_ins(self) -> dict[Instruction, Instruction]:
        """For each instruction that only passes values on, a step that makes one of them."""
        return {each: found[-1] for each in self._passed if (found := self._read([each]))}

    def first_users(self, each: Instruction) -> list[Instruction]:
        """Those in the earliest pass that has any."""
        users, passes = self.users[each], self.passes
        first = min([passes[e] for e in users], default=FORWARD)
        return [e for e in users if passes[e] == first]


def _common(scopes: list[tuple[str, ...]]) -> tuple[str, ...]:
    pairs = zip(min(scopes), max(scopes))
    return tuple(name for name, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def _without_going_round(passing: Instruction, source: Position) -> Position:
    """A loop's body reads the loop's first state."""
    maker, part = source
    is_state = passing.opcode == "parameter" and passing.parent in maker.called_computations
    return (maker.operands[0], part) if is_state and maker.opcode == "while" else source
