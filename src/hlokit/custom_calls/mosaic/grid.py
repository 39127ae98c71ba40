"""A whole kernel as HLO: a loop for each dimension of its grid, with its refs as their state."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hlokit.custom_calls.expansion import Expander, result_shapes
from hlokit.custom_calls.kernel_names import kernel_name
from hlokit.custom_calls.mosaic import GRID
from hlokit.custom_calls.mosaic.blocks import Blocks, array_ref, is_cut
from hlokit.custom_calls.mosaic.code import Location, Value
from hlokit.custom_calls.mosaic.devices import Stages
from hlokit.custom_calls.mosaic.dialects.control import count
from hlokit.custom_calls.mosaic.kernel import Kernel, Window, read_kernel
from hlokit.custom_calls.mosaic.packing import same_bits
from hlokit.custom_calls.mosaic.printing import ref_names
from hlokit.custom_calls.mosaic.refs import FILL, USUAL_FILL, Ref, filling
from hlokit.custom_calls.mosaic.translator import ENDINGS, RULES, Translator, address_of, is_remote
from hlokit.errors import shorten
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import Shape


def require_runnable(kernel: Kernel) -> None:
    if kernel.is_for_sparse_core:
        raise NotImplementedError("it is for the SparseCore")
    maps = (window.index_map for window in kernel.windows if window.index_map)
    for op in (op for function in (kernel.function, *maps) for op in function.walk()):
        if op.name.startswith("tpu.prng_"):
            raise NotImplementedError("it draws the TPU's own random bits")
        if op.name not in RULES and op.name not in (*ENDINGS, "func.func"):
            raise NotImplementedError(f"hlokit lacks its op {shorten(op.name)}")
        if kernel.core_count > 1 and address_of(op, op.operands)[1] is not None:
            raise NotImplementedError("it copies or signals between the cores of a chip")


def expand(
    outer: Expander, call: Instruction, operands: Sequence[Instruction]
) -> list[Instruction]:
    kernel, name = read_kernel(call["backend_config"]), kernel_name(call) or call.name
    fill = int(dict(call["frontend_attributes"]).get(FILL, USUAL_FILL))
    b = Translator(outer, name, len(kernel.grid), fill)
    b.checks_bounds = not kernel.settings.get("disable_bounds_checks")
    b.location = Location(next(iter(call.stack), None))  # for a fault that has no line of its own
    results = _Grid(b, call, kernel, operands).run()
    results = b.checks.report(results)
    outer.computation = b.top.finish(b.tuple(*results))
    return results


class _Grid:
    def __init__(
        self, b: Translator, call: Instruction, kernel: Kernel, operands: Sequence[Instruction]
    ) -> None:
        self._b, self._kernel, self._shapes = b, kernel, result_shapes(call)
        self._names = ref_names(kernel, len(operands))
        first, inputs = kernel.first_input, operands[kernel.first_input :]
        if len(operands) < first or len(kernel.windows) != len(inputs) + len(self._shapes):
            raise ValueError(f"its kernel takes {len(kernel.windows)} inputs and outputs")
        if any(map(is_remote, kernel.function.walk())):
            b.stages = Stages(b)
            b.device_count = b.stages.device_count()
        given = iter(operands)
        bounds = (b.reshaped(next(given), ()) if each < 0 else each for each in kernel.grid)
        b.bounds = [b.cast(b.index(each), ElementType.S32) for each in bounds]
        self._scalars = [self._array(next(given), Window(each)) for each in kernel.scalars]
        self._scratch = [b.allocate(self._names[each], each.type) for each in kernel.scratch]

        aliases = call["output_to_operand_aliasing"]
        origins = {(each.output_index or (0,))[0]: each.number for each in aliases}
        reads, writes = kernel.windows[: len(inputs)], kernel.windows[len(inputs) :]
        arrays: dict[Value, Ref] = {}
        for at, (window, shape) in enumerate(zip(writes, self._shapes)):
            number = origins.get(at)
            if number is None:
                arrays[window.ref] = self._unwritten(window, shape)
            elif number >= first and _is_shared(reads[number - first], window, shape):
                read = reads[number - first]
                arrays[window.ref] = arrays[read.ref] = self._array(operands[number], read, window)
            else:
                arrays[window.ref] = self._array(operands[number], window)
        for window, x in zip(reads, inputs):
            arrays[window.ref] = arrays.get(window.ref) or self._array(x, window)
        self._inputs, self._outputs = (
            [Blocks(b, self._names[x.ref], x, arrays[x.ref], group is writes) for x in group]
            for group in (reads, writes)
        )

    def run(self) -> list[Instruction]:
        b = self._b
        if b.stages:
            b.stages.run(lambda: self._loop([]))
        else:
            self._loop([])
        for check in b.afterwards:
            check()
        results = []
        for output, shape in zip(self._outputs, self._shapes):
            output.write_back()
            x = output.array.read(b)
            if output.array.source.buffer.may_be_unwritten:
                b.checks.look_for(filling(output.array.element, b.fill), x)
            results.append(same_bits(b, b.reshaped(x, shape.dimensions), shape.element_type))
        return results

    def _loop(self, point: list[Instruction]) -> None:
        b, function = self._b, self._kernel.function
        if len(point) < len(b.bounds):
            span = (0, b.bounds[len(point)], 1)
            count(b, b.flow(function), lambda at: self._loop([*point, at]), span, GRID)
            return
        b.checks.reach(point)
        for each in (*self._outputs, *self._inputs):  # an input may read what an output has left
            each.advance([*point, *self._scalars])
        refs = (each.ref for each in (*self._inputs, *self._outputs))
        b.run(function.regions[0], [*point, *self._scalars, *refs, *self._scratch])

    def _array(self, x: Instruction, *windows: Window) -> Ref:
        cuts = (each for each in windows if is_cut(each, x.shape.dimensions))
        return array_ref(self._b, self._names[windows[0].ref], x, windows[0].ref.type, *cuts)

    def _unwritten(self, window: Window, shape: Shape) -> Ref:
        b, type_ = self._b, window.ref.type
        if not is_cut(window, shape.dimensions):
            return b.allocate(self._names[window.ref], type_)
        fill: Any = filling(type_.element, b.fill)
        return self._array(b.full(Shape.array(type_.element, shape.dimensions), fill), window)


def _is_shared(read: Window, written: Window, shape: Shape) -> bool:
    """Whether an input sees what its output is given. Not if only one is held whole on the core."""
    first, second = (
        not (is_cut(each, shape.dimensions) or each.ref.type.is_far) for each in (read, written)
    )
    return first == second
