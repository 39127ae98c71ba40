"""A whole kernel as HLO: a loop for each dimension of its grid, with its refs as their state."""

from __future__ import annotations

from collections.abc import Sequence

from hlokit.custom_calls.expansion import Expander, result_shapes
from hlokit.custom_calls.kernel_names import kernel_name
from hlokit.custom_calls.mosaic import GRID
from hlokit.custom_calls.mosaic.blocks import Blocks
from hlokit.custom_calls.mosaic.code import Location, Value
from hlokit.custom_calls.mosaic.devices import Stages
from hlokit.custom_calls.mosaic.dialects.control import count
from hlokit.custom_calls.mosaic.kernel import Kernel, Window, read_kernel
from hlokit.custom_calls.mosaic.packing import same_bits
from hlokit.custom_calls.mosaic.printing import ref_names
from hlokit.custom_calls.mosaic.refs import FILL, USUAL_FILL, Buffer, Ref, filling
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
        inputs = operands[kernel.first_input :]
        if len(operands) < kernel.first_input or len(kernel.windows) != len(
            [*inputs, *self._shapes]
        ):
            raise ValueError(f"its kernel takes {len(kernel.windows)} inputs and outputs")
        if any(map(is_remote, kernel.function.walk())):
            b.stages = Stages(b)
            b.device_count = b.stages.device_count()
        remaining = iter(operands)
        b.bounds = [
            b.cast(b.reshaped(next(remaining), ()), ElementType.S32)
            if bound < 0
            else b.index(bound)
            for bound in kernel.grid
        ]
        self._scalars = [self._whole(each, next(remaining)) for each in kernel.scalars]
        self._arrays = [self._array(*each, False) for each in zip(kernel.windows, inputs)]
        aliases = {
            (each.output_index or (0,))[0]: each.number - kernel.first_input
            for each in call["output_to_operand_aliasing"]
        }
        for at, shape in enumerate(self._shapes):
            window = kernel.windows[len(inputs) + at]
            if at in aliases:
                self._arrays.append(self._aliased(window, aliases[at], operands))
            else:
                self._arrays.append(self._fresh(window, shape))
        self._scratch = [b.allocate(self._names[each], each.type) for each in kernel.scratch]

    def run(self) -> list[Instruction]:
        b = self._b
        if b.stages:
            b.stages.run(lambda: self._loop([]))
        else:
            self._loop([])
        for check in b.afterwards:
            check()
        results = []
        outputs = self._arrays[len(self._arrays) - len(self._shapes) :]
        for array, shape in zip(outputs, self._shapes):
            x = array.result() if isinstance(array, Blocks) else array.read(b)
            ref = array.ref if isinstance(array, Blocks) else array
            if ref.source.buffer.may_be_unwritten:
                b.checks.look_for(filling(ref.element, b.fill), x)
            results.append(same_bits(b, b.reshaped(x, shape.dimensions), shape.element_type))
        return results

    def _loop(self, point: list[Instruction]) -> None:
        b, function = self._b, self._kernel.function
        if len(point) < len(b.bounds):
            span = (0, b.bounds[len(point)], 1)
            count(b, b.flow(function), lambda at: self._loop([*point, at]), span, GRID)
            return
        b.checks.reach(point)
        for each in self._arrays:
            if isinstance(each, Blocks):
                each.advance([*point, *self._scalars])
        refs = (each.ref if isinstance(each, Blocks) else each for each in self._arrays)
        b.run(function.regions[0], [*point, *self._scalars, *refs, *self._scratch])

    def _whole(self, ref: Value, x: Instruction) -> Ref:
        b = self._b
        x = b.reshaped(same_bits(b, x, ref.type.element), ref.type.dimensions)
        return Ref.whole(Buffer(self._names[ref], b.variable(x)), ref.type.element)

    def _array(self, window: Window, x: Instruction, is_output: bool) -> Ref | Blocks:
        ref = window.ref
        if window.index_map is None or not ref.type.dimensions:
            return self._whole(ref, x)
        x = same_bits(self._b, x, ref.type.element)
        return Blocks(self._b, self._names[ref], window, window.index_map, x, is_output)

    def _fresh(self, window: Window, shape: Shape) -> Ref | Blocks:
        b, type_ = self._b, window.ref.type
        if window.index_map is None or not type_.dimensions:
            return b.allocate(self._names[window.ref], type_)
        fill = filling(type_.element, b.fill)
        return self._array(window, b.full(Shape.array(type_.element, shape.dimensions), fill), True)  # type: ignore[arg-type]

    def _aliased(self, window: Window, at: int, operands: Sequence[Instruction]) -> Ref | Blocks:
        """An input and an output are one ref unless either is cut into blocks."""
        given = self._arrays[at] if at >= 0 else self._scalars[at]
        ref = given.ref if isinstance(given, Blocks) else given
        array = operands[self._kernel.first_input + at]
        if (
            ref.dimensions == window.ref.type.dimensions
            and window.ref.type.size == array.shape.size
        ):
            return ref
        return self._array(window, array, True)
