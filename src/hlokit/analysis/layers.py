"""The layer that an instruction is in, for NNX and Equinox, which write no scopes.

An instruction that reads a weight is in the layer that the weight's path names. Its Python stack
then says which calls belong to that layer, and to those around it. Layers that one loop of Python
calls have the same stacks, so the flow of values tells them apart.
"""

from __future__ import annotations

import collections
import heapq
import itertools
import re
import weakref
from collections.abc import Iterable, Iterator

from hlokit.analysis.dataflow import Dataflow, Position, same_memory
from hlokit.analysis.layer_paths import Layer, is_call, named_layers, numbered_layers, shared_start
from hlokit.analysis.scopes import RECOMPUTED, OuterNames, Scope, op_name, read_scope
from hlokit.analysis.source_lines import OuterFrames, Stack, in_framework, in_library
from hlokit.ir.calls import CALLS, operands_of
from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.shape import ShapeIndex

_DEEPEST = 64  # or a long chain of calls would take the square of its length
_LAYERS_FILE = re.compile(r"[/\\](?:nnx|equinox)[/\\](?:nn[/\\]|helpers\.py)")
_FLATTENS = re.compile(r"[/\\](?:nnx|equinox)[/\\]")
_WRITES_SCOPES = re.compile(r"[/\\](?:flax[/\\]linen|haiku)[/\\]")
_OPTIMIZER = re.compile(r"[/\\](?:optax[/\\](?!losses)|nnx[/\\]training[/\\]optimizer)")
_LIBRARYS_SCOPE = re.compile(r"eqx\.nn\..*|.*->.*")  # the second is an `einsum`
_known: weakref.WeakKeyDictionary[Module, dict[tuple[str, str], Layer]]
_known = weakref.WeakKeyDictionary()


def scope_of(instruction: Instruction, callers: Iterable[Instruction] = ()) -> Scope:
    """`callers` are the instructions through which it was reached, outermost first."""
    names, layer = OuterNames(), Layer()
    for each in callers:
        names, layer = names.inside(each), layer_of(each, layer)
    return with_layer(read_scope(names.name_of(instruction)), layer_of(instruction, layer))


def layer_of(instruction: Instruction, callers_layer: Layer) -> Layer:
    if (module := instruction.module) is None:
        return callers_layer
    if (layers := _known.get(module)) is None:
        found = _Layers(module).find() if _has_layers(module) else {}
        layers = _known[module] = {_key(each): layer for each, layer in found.items()}
    return layers.get(_key(instruction), callers_layer) if layers else callers_layer


def with_layer(scope: Scope, layer: Layer) -> Scope:
    """The user's own scopes stay in front, unless they name the layer already."""
    if not layer:
        return scope
    own = tuple(each for each in scope.names if not _LIBRARYS_SCOPE.fullmatch(each))
    return scope._replace(names=own if layer[-1] in own else (*own, *layer))


def _key(instruction: Instruction) -> tuple[str, str]:
    return instruction._owner().name, instruction.name


def _has_layers(module: Module) -> bool:
    frames = module.stack_frames
    has_calls = any(each.endswith(".__call__") for each in frames.function_names)
    # NNX borrows some functions from Linen, such as those for pooling.
    is_named = any(map(_WRITES_SCOPES.search, frames.file_names))
    return has_calls and (not is_named or any(map(_FLATTENS.search, frames.file_names)))


class _Layers:
    """A computation that has several callers is not looked into, and takes each caller's layer."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._callers: dict[Computation, Instruction] = {}
        self._stacks: dict[Instruction, Stack] = {}  # outermost first
        self._order: dict[Instruction | None, tuple[int, ...]] = {None: ()}
        self._backward: set[Instruction] = set()
        self._updates: list[Instruction] = []
        self._read_stacks()
        self._makers = Dataflow(self._to_maker, enters=())
        self._moved = Dataflow(_moved_from, enters=CALLS)
        self._weights = Dataflow(self._to_weight, enters=())

    def find(self) -> dict[Instruction, Layer]:
        reads = {each: list(self._weights_of(each)) for each in self._stacks}
        reads = {x: e for x, e in reads.items() if e and any(map(is_call, self._stacks[x]))}
        in_order = sorted(reads.keys() - self._backward, key=self._order.__getitem__)
        forward = {each: self._stacks[each] for each in in_order}
        anchors = named_layers(self._module, reads, self._stacks)
        if not anchors and any(map(_FLATTENS.search, self._module.stack_frames.file_names)):
            anchors = numbered_layers(reads, forward)
        found = self._spread(anchors) if anchors else {}
        for computation, caller in reversed(self._callers.items()):
            if caller.opcode == "fusion":  # its metadata is that of one of its instructions
                alike = (x for x in computation if x in found and x.metadata == caller.metadata)
                if inner := next(itertools.chain(alike, filter(found.get, computation)), None):
                    found[caller] = found[inner]
            elif caller not in found and any(map(is_call, self._stacks.get(caller, ()))):
                inside = shared_start(found[each] for each in computation if each in found)
                found.update({caller: inside} if inside else {})
        return found | dict.fromkeys(self._updates if anchors else (), ("optimizer",))

    def _read_stacks(self) -> None:
        graph = self._module.call_graph()
        contexts = {self._module.entry: (OuterNames(), OuterFrames())}
        own: dict[Stack, Stack | None] = {}
        for computation in reversed(self._module.reachable()):
            if computation not in contexts:
                continue
            names, frames = contexts[computation]
            for at, each in enumerate(computation.post_order()):
                self._order[each] = (*self._order[self._callers.get(computation)][:_DEEPEST], at)
                called = each.called_computations if each.op.calls_whole else ()
                for callee in (x for x in called if len(graph[x]) == 1):
                    self._callers[callee] = each
                    contexts[callee] = names.inside(each), frames.inside(each)
                if not op_name(each) or each.opcode in ("parameter", "fusion", "tuple"):
                    continue
                if (stack := frames.stack_of(each)) not in own:
                    own[stack] = _of_the_model(stack)
                name = names.name_of(each)
                if (kept := own[stack]) is None:
                    self._updates.append(each)
                elif each.opcode != "get-tuple-element":
                    self._stacks[each] = kept
                    if read_scope(name).backward and RECOMPUTED not in name:
                        self._backward.add(each)

    def _across_calls(self, instruction: Instruction, index: ShapeIndex) -> Position | None:
        if instruction.opcode == "parameter":
            caller = self._callers.get(instruction._owner())
            return (operands_of(caller, instruction)[0], index) if caller else None
        if instruction.opcode in (*CALLS, "while"):
            callee = instruction.called_computations[-1]
            return (callee.root, index) if callee in self._callers else None
        return same_memory(instruction, index)

    def _to_maker(self, instruction: Instruction, index: ShapeIndex) -> Position | None:
        if instruction not in self._stacks and _only_moves(instruction):
            return instruction.operands[0], ()
        return self._across_calls(instruction, index)

    def _to_weight(self, instruction: Instruction, index: ShapeIndex) -> Position | None:
        if instruction.opcode == "call" and instruction["to_apply"] not in self._callers:
            source = self._moved.definition((instruction, index))
            return None if source[0] is instruction else source
        return _moved_from(instruction, index) or self._across_calls(instruction, index)

    def _weights_of(self, instruction: Instruction) -> Iterator[Instruction]:
        if not self._callers.keys().isdisjoint(instruction.called_computations):
            return
        for operand in (each for each in instruction.operands if each.shape.is_array):
            source, _ = self._weights.definition((operand, ()))
            is_argument = source.opcode == "parameter" and source.parent is self._module.entry
            is_held = is_argument or source.opcode == "constant"
            if is_held and source.shape.rank and source.shape.element_type.is_inexact:
                yield source

    def _spread(self, anchors: dict[Instruction, Layer]) -> dict[Instruction, Layer]:
        """From the instructions that read weights to all others, by the surest evidence first."""
        contexts = _Contexts({(self._stacks[each], layer) for each, layer in anchors.items()})
        options = {each: contexts.options(stack) for each, stack in self._stacks.items()}
        neighbours = self._neighbours()
        found: dict[Instruction, Layer] = {}
        order = itertools.count()
        pending = [(0.0, next(order), each, layer) for each, layer in anchors.items()]
        pending += [(0, next(order), x, e[0]) for x, e in options.items() if len(e) == 1]
        while pending:
            *_, instruction, layer = heapq.heappop(pending)
            if instruction in found:
                continue
            found[instruction] = layer
            for other, shared in neighbours.get(instruction, ()):
                if other not in found:
                    known = layer[: contexts.depth(self._stacks[other][: shared + 1])]
                    fitting = [x for x in options[other] if x[: len(known)] == known]
                    if len(fitting) == 1:
                        heapq.heappush(pending, (1 / (1 + shared), next(order), other, fitting[0]))
        unsure = {x: (shared_start(e)) for x, e in options.items() if x not in found}
        return {each: layer for each, layer in (found | unsure).items() if layer}

    def _neighbours(self) -> dict[Instruction, list[tuple[Instruction, int]]]:
        """Those that ran in the same call of some function, with its place in their stacks."""
        neighbours = collections.defaultdict(list)
        readers: dict[tuple[Instruction, object], list[Instruction]] = collections.defaultdict(list)
        for user, stack in self._stacks.items():
            is_backward = user in self._backward
            for operand in (each for each in user.operands if each.shape.is_array and stack):
                maker, _ = self._makers.definition((operand, ()))
                is_reversed = maker in self._backward
                # The gradients of a call start from one cotangent, and read that call's input.
                if is_reversed and is_backward:
                    readers[maker, _context(stack)].append(user)
                elif maker.shape.is_array and maker.shape.rank and not _is_fixed(maker):
                    readers[maker, stack].append(user)
                if not self._stacks.get(maker):
                    continue
                ends = self._stacks[maker], stack
                is_repeated = ends[0] == stack and maker.opcode == user.opcode
                shared = _shared_call(*(ends[::-1] if is_reversed else ends))
                if shared is not None and not (is_repeated and is_reversed == is_backward):
                    neighbours[user].append((maker, shared))
                    if not _is_fixed(maker):  # a compiler shares those among all layers
                        neighbours[maker].append((user, shared))
        for (maker, _), users in readers.items():
            forward = [each for each in users if each not in self._backward]
            if maker in self._backward or len(forward) == 1:  # or all layers read it, as a mask
                for pair in itertools.pairwise(users):
                    for one, other in (pair, pair[::-1]):
                        neighbours[one].append((other, len(self._stacks[other]) - 1))
        return neighbours


class _Contexts:
    """The layers that each call of a function may be, from the weights that are read inside it."""

    def __init__(self, anchors: Iterable[tuple[Stack, Layer]]) -> None:
        inside = collections.defaultdict(set)
        for stack, layer in anchors:
            for at in range(len(stack)):
                deeper = sum(map(is_call, stack[at + 1 :]))
                inside[_context(stack[: at + 1])].add(layer[: max(len(layer) - deeper, 0)])
        self._options = {}
        for context, layers in inside.items():
            patterns = [[re.sub(r"\d+", "", name) for name in layer] for layer in layers]
            depth = len(shared_start(patterns))
            self._options[context] = sorted({each[:depth] for each in layers})

    def options(self, stack: Stack) -> list[Layer]:
        contexts = (_context(stack[:end]) for end in range(len(stack), 0, -1))
        return next(filter(None, map(self._options.get, contexts)), [()])

    def depth(self, stack: Stack) -> int:
        return len(self.options(stack)[0])


def _context(stack: Stack) -> object:
    """The call of its innermost function, wherever it is in that."""
    return stack[:-1], stack[-1].function


def _shared_call(earlier: Stack, later: Stack) -> int | None:
    """The innermost frame of one call that both are in. It is None if the text says that `later`
    comes first there, for then it is in the next call, which is another layer."""
    for at, (one, other) in enumerate(zip(earlier, later)):
        if one != other:
            if one.function != other.function:
                return at - 1 if at else None
            # On one line, an operand lies within the expression that reads it.
            return at if (one.line, -one.column) <= (other.line, -other.column) else None
    return min(len(earlier), len(later)) - 1 if earlier and later else None


def _of_the_model(stack: Stack) -> Stack | None:
    """Outermost first, without the frames that only pass a call on. None in an optimizer."""
    # An installed package may hold the model, but around the user's code it is a test runner.
    inner = len(list(itertools.takewhile(in_library, stack)))
    kept = tuple(
        frame
        for at, frame in enumerate(stack)
        if _LAYERS_FILE.search(frame.file)
        or not (in_framework if at < inner else in_library)(frame)
    )[::-1]
    is_update = any(_OPTIMIZER.search(each.file) for each in stack)
    return None if is_update and not any(map(is_call, kept)) else kept


def _moved_from(instruction: Instruction, index: ShapeIndex) -> Position | None:
    """What a `gather` takes from a table is no weight any more."""
    if _only_moves(instruction) and instruction.opcode != "gather":
        return instruction.operands[0], ()
    return same_memory(instruction, index)


def _only_moves(instruction: Instruction) -> bool:
    moves = instruction.op.moves == slice(1) or instruction.opcode in ("convert", "all-gather")
    return moves and instruction.shape.is_array and instruction.operands[0].shape.is_array


def _is_fixed(instruction: Instruction) -> bool:
    is_argument = instruction.opcode == "parameter"
    return not is_argument and all(each.opcode == "constant" for each in instruction.operands)
