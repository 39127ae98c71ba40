"""A builder of HLO that has variables, and whose branches and loops may use any value in sight.

HLO has neither: a computation gets all that it reads in its parameter, and returns all that it
changes. Here those tuples are worked out when a computation is finished.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from hlokit.custom_calls.expansion import Expander
from hlokit.custom_calls.mosaic.scalars import Index, is_integral, known, simplified, wrapped
from hlokit.ir.computation import Computation
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.ir.metadata import Metadata
from hlokit.ir.shape import Shape
from hlokit.ops import OPS

INDEX = Shape.array(ElementType.S32, ())
TRUTH = Shape.array(ElementType.PRED, ())
_NOTHING = Shape.tuple_of(())

Steps = Callable[[], object]


@dataclass(eq=False)
class Variable:
    """It lives as long as its `home`, and starts there with `fill` in each element."""

    shape: Shape
    home: Scope
    fill: Any = 0


Key = Variable | Instruction


class Scope:
    """A computation that is being written."""

    def __init__(self, computation: Computation) -> None:
        self.computation = computation
        self.parameter = Instruction("state", OPS["parameter"], _NOTHING, (), {"number": 0})
        self.values: dict[Key, Instruction] = {}
        self.taken: dict[Key, Instruction] = {}  # from the parameter
        self.assigned: dict[Key, None] = {}
        self.made: dict[object, Instruction] = {}  # scalars, so that none is computed twice

    @property
    def changed(self) -> list[Key]:
        """What it assigns that outlives it."""
        return [k for k in self.assigned if not isinstance(k, Variable) or k.home is not self]

    def needs(self, *results: Instruction) -> list[Key]:
        """What it must be given, for these results and for what it changes."""
        live = self._live([*results, *(self.values[key] for key in self.changed)])
        return [key for key, part in self.taken.items() if part in live]

    def finish(self, root: Instruction, given: Sequence[Key] = ()) -> Computation:
        """Without what the root does not need. Its parameter is a tuple of `given`."""
        self.parameter.shape = Shape.tuple_of(key.shape for key in given)
        for at, key in enumerate(given):
            if key in self.taken:
                self.taken[key]["index"] = at
        live = self._live([root])
        kept = [each for each in self.computation if each in live or each.opcode == "parameter"]
        return Computation(self.computation.name, kept, root)

    def _live(self, results: Iterable[Instruction]) -> set[Instruction]:
        live = set(results)
        for each in reversed(self.computation.instructions):
            if each in live:
                live.update(each.operands)
        return live


class Writer(Expander):
    """Goes on in the computation of `outer`. Each new instruction gets `metadata`."""

    def __init__(self, outer: Expander) -> None:
        super().__init__(outer.computation, allow_mixed_precision=True)
        self._is_new = True
        self.top = self.scope = Scope(outer.computation)
        self.metadata: Metadata | None = None

    def op(self, opcode: str, /, *arguments: Any, **options: Any) -> Instruction:
        given = [self.get(each) if isinstance(each, Instruction) else each for each in arguments]
        options.setdefault("metadata", self.metadata)
        if not OPS[opcode].elementwise:
            return super().op(opcode, *given, **options)
        count = OPS[opcode].arity.start
        like = [INDEX, *(each.shape for each in given[:count] if isinstance(each, Instruction))][-1]
        operands = [x if isinstance(x, Instruction) else self.full(like, x) for x in given[:count]]
        if not all(map(is_integral, operands)):
            return super().op(opcode, *operands, *given[count:], **options)
        direction, to = (*given[count:], None)[0], options.get("element_type")
        element = ElementType.PRED if direction else to or operands[-1].shape.element_type
        found = None if element.is_inexact else simplified(opcode, operands, direction)
        if isinstance(found, Instruction):
            return found
        if found is not None:
            return self.constant(wrapped(found, element), element_type=element)
        if (key := (opcode, *operands, direction, to)) not in self.scope.made:
            self.scope.made[key] = super().op(opcode, *operands, *given[count:], **options)
        return self.scope.made[key]

    def constant(self, value: Any, shape: Shape | str | None = None, **options: Any) -> Instruction:
        if not isinstance(value, int):
            return super().constant(value, shape, **options)
        default = ElementType.PRED if isinstance(value, bool) else ElementType.S32
        element = options.get("element_type") or default
        if (key := (int(value), element)) not in self.scope.made:
            self.scope.made[key] = super().constant(value, element_type=element)
        return self.scope.made[key]

    def index(self, x: Index) -> Instruction:
        return x if isinstance(x, Instruction) else self.constant(x)

    def reshaped(self, x: Instruction, dimensions: Iterable[int]) -> Instruction:
        wanted = tuple(dimensions)
        return x if x.shape.dimensions == wanted else self.reshape(x, shape=wanted)

    def positions(self, dimensions: Sequence[int], axis: int) -> Instruction:
        return self.iota(shape=Shape.array(ElementType.S32, dimensions), iota_dimension=axis)

    def variable(self, value: Instruction) -> Variable:
        self.set(new := Variable(value.shape.plain, self.scope), value)
        return new

    def get(self, key: Key) -> Instruction:
        """A variable's value, or an instruction's, as one of the computation being written."""
        scope = self.scope
        if key in scope.computation:
            return key  # type: ignore[return-value]
        if key not in scope.values:
            if isinstance(key, Variable) and key.home is scope:
                scope.values[key] = self.full(key.shape, key.fill)
            elif isinstance(key, Instruction) and _is_constant(key):
                scope.values[key] = self.computation.add(key.clone(*map(self.get, key.operands)))
            elif scope is self.top:
                raise ValueError("a value is used outside the region that makes it")
            else:
                op = OPS["get-tuple-element"]
                part = Instruction("part", op, key.shape, (scope.parameter,), {"index": 0})
                scope.values[key] = scope.taken[key] = self.computation.add(part)
        return scope.values[key]

    def set(self, key: Key, value: Index) -> None:
        if not isinstance(value, Instruction):
            value = self.full(key.shape, value)
        if value.shape.plain is not key.shape.plain:
            raise ValueError(f"{value.shape.plain} is given where {key.shape.plain} is expected")
        self.scope.values[key], self.scope.assigned[key] = self.get(value), None

    def new_scope(self, name: str) -> Scope:
        scope = Scope(Computation(name))
        scope.computation.add(scope.parameter)
        return scope

    def enter(self, scope: Scope) -> None:
        self.scope, self.computation = scope, scope.computation

    @contextlib.contextmanager
    def inside(self, scope: Scope) -> Iterator[Scope]:
        outer, metadata = self.scope, self.metadata
        self.enter(scope)
        yield scope
        self.enter(outer)
        self.metadata = metadata

    def when(self, condition: Instruction, then: Steps, otherwise: Steps = lambda: None) -> None:
        if (truth := known(condition)) is not None:
            (then if truth else otherwise)()
            return
        with self.inside(self.new_scope("then")) as first:
            then()
        with self.inside(self.new_scope("else")) as second:
            otherwise()
        self.choose(condition, first, second)

    def choose(self, condition: Instruction, *branches: Scope) -> None:
        """Runs the first of two scopes that have been written, or else the second."""
        if not (changed := _union(each.changed for each in branches)):
            return
        operands, computations = [], []
        for branch in branches:
            with self.inside(branch):
                root = self.tuple(*map(self.get, changed))
            given = branch.needs(root)
            computations.append(branch.finish(root, given))
            operands.append(self.tuple(*map(self.get, given)))
        result = self.conditional(condition, *operands, branch_computations=computations)
        for at, key in enumerate(changed):
            self.set(key, self.get_tuple_element(result, at))

    def repeat(self, test: Callable[[], Instruction], steps: Steps, name: str = "loop") -> None:
        """A loop, whose `test` may assign nothing."""
        with self.inside(self.new_scope(f"{name}.test")) as condition:
            more = self.get(test())
        with self.inside(self.new_scope(f"{name}.step")) as body:
            steps()
            changed = body.changed
            state = _union([changed, condition.needs(more), body.needs()])
            root = self.tuple(*map(self.get, state))
        called = {"condition": condition.finish(more, state), "body": body.finish(root, state)}
        result = self.while_(self.tuple(*map(self.get, state)), **called, name=name)
        for at, key in enumerate(changed):
            self.set(key, self.get_tuple_element(result, at))


def _union(lists: Iterable[list[Key]]) -> list[Key]:
    return list(dict.fromkeys(key for each in lists for key in each))


def _is_constant(x: Instruction) -> bool:
    return (x.operands[0] if x.opcode == "broadcast" else x).opcode == "constant"
