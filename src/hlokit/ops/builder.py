"""Building computations in Python, with each shape inferred and each op checked as it is added."""

from __future__ import annotations

import functools
import keyword
from collections.abc import Callable
from typing import Any

from hlokit.errors import EditError, VerifyError, suggestion
from hlokit.ir.coercion import ShapeLike, as_attribute, as_element_type, as_literal, as_shape
from hlokit.ir.computation import Computation
from hlokit.ir.element_type import ElementType
from hlokit.ir.graph import post_order
from hlokit.ir.instruction import Instruction, frozen
from hlokit.ir.metadata import Metadata
from hlokit.ir.module import Module
from hlokit.ir.op import REQUIRED, Op
from hlokit.ir.shape import OMITTED, Shape
from hlokit.ops import OPS
from hlokit.ops.error_context import attribute_to
from hlokit.ops.inference import check_instruction, infer_shape
from hlokit.ops.well_formed import check_shape

_METHODS = {f"{name}_" if keyword.iskeyword(name) else name.replace("-", "_"): name for name in OPS}


class Builder:
    """Adds instructions to a new computation, if given a name, or to one that exists.

    Each opcode is a method: `b.add(x, y)`, `b.get_tuple_element(t, 0)`, `b.while_(...)`. See `op`
    for what they take. An op that breaks its rule raises `VerifyError`, and is not added.
    """

    def __init__(
        self, computation: Computation | str = "main", *, allow_mixed_precision: bool = False
    ) -> None:
        self._is_new = isinstance(computation, str)
        self.computation = Computation(computation) if isinstance(computation, str) else computation
        self._mixed_precision = allow_mixed_precision
        self._last: Instruction | None = None
        self._parameter_count = (-1, 0)  # (instructions, parameters) when last counted

    def op(
        self,
        opcode: str,
        /,
        *arguments: Any,
        shape: ShapeLike | None = None,
        element_type: ElementType | str | None = None,
        name: str | None = None,
        metadata: Metadata | dict[str, Any] | None = None,
        **attributes: Any,
    ) -> Instruction:
        """Adds an instruction. `arguments` are the operands, then any required attributes.

        Attributes have the names that HLO text gives them. Give `shape` where the operands do not
        tell it: as a `Shape`, as `"f32[2,3]"`, or as sizes alone. Give `element_type` where only
        that is open, as for `convert`. `metadata` is another instruction's, or a dict.

        Dimensions are `[1, 0]`, or `0` for one; `slice` is `[(start, limit, stride)]`; `padding` is
        `[(low, high, interior)]`; `replica_groups` is `[[0, 1], [2, 3]]`. `window` has a size or a
        dict of `WindowDimension`'s fields for each dimension. `dim_labels` is a
        `ConvolutionDimensions`, and a callee is a `Computation` or its `Builder`.
        """
        if opcode not in OPS:
            raise EditError(f"there is no opcode '{opcode}'{suggestion(opcode, OPS)}")
        op = OPS[opcode]
        operands, attributes = _bind(op, arguments, attributes)
        for operand in operands:
            self.computation.require(operand)
        if isinstance(metadata, dict):
            metadata = Metadata.from_fields(metadata)
        new = Instruction(name or opcode, op, OMITTED, operands, attributes, metadata)
        self._infer(new, shape, as_element_type(element_type) if element_type else None)
        if op.calls and (module := self.computation.parent) is not None:
            _adopt(module, new.called_computations)
        if not self._is_new and len(self.computation):
            self.computation.set_root(self.computation.root)  # or the last would be the root
        size, count = self._parameter_count
        if size == len(self.computation):
            self._parameter_count = (size + 1, count + (opcode == "parameter"))
        self._last = self.computation.add(new)
        return new

    def parameter(self, shape: Shape | str, name: str | None = None, **options: Any) -> Instruction:
        """Adds the next parameter. On a module's entry, the entry layout gains it too."""
        if self._parameter_count[0] != len(self.computation):
            self._parameter_count = (len(self.computation), len(self.computation.parameters))
        new = self.op("parameter", self._parameter_count[1], shape=shape, name=name, **options)
        module = self.computation.parent
        is_entry = module is not None and module.entry is self.computation
        if module is not None and is_entry and (layout := module["entry_computation_layout"]):
            grown = (*layout.parameters, new.shape)
            module["entry_computation_layout"] = layout._replace(parameters=grown)
        return new

    def constant(
        self,
        value: Any,
        shape: Shape | str | None = None,
        *,
        element_type: ElementType | str | None = None,
        **options: Any,
    ) -> Instruction:
        """Adds a number, a list, a NumPy array, a tuple of those or a `Literal`.

        With `shape` the value is converted and broadcast to it. Otherwise NumPy values keep their
        type, and Python's become pred, s32, f32 or c64.
        """
        wanted = None if shape is None else as_shape(shape)
        try:
            literal = as_literal(
                value, wanted, as_element_type(element_type) if element_type else None
            )
        except ValueError as error:
            raise EditError(f"the value is not {wanted or 'an array'}: {error}") from None
        return self.op("constant", literal, shape=wanted, **options)

    def build(self, root: Instruction | None = None) -> Computation:
        """The computation, returning `root`. A new one by default returns what was added last."""
        root = root or (self._last if self._is_new else None) or self.computation.root
        self.computation.set_root(root, check_shape=not self._is_new)
        return self.computation

    def build_module(self, root: Instruction | None = None, *, name: str | None = None) -> Module:
        """A new module that has the computation as its entry, with all that it calls."""
        module = Module(name or self.computation.name)
        _adopt(module, (self.build(root),))
        module.set_entry(self.computation)
        return module

    def _infer(
        self, new: Instruction, shape: ShapeLike | None, element_type: ElementType | None
    ) -> None:
        first = next((each.shape for each in new.operands if each.shape.is_array), None)
        new._parent = self.computation  # a collective's rule reads the module's device counts
        try:
            if shape is not None:
                new.shape = as_shape(shape, element_type or (first.element_type if first else None))
                check_shape(new.shape)
            elif element_type is not None:
                new.shape = Shape.array(element_type, first.dimensions if first else ())
                new.shape = infer_shape(new)
            if element_type not in (None, new.shape.element_type):
                raise EditError(f"this {new.opcode} is {new.shape}, and cannot be {element_type}")
            inferred = check_instruction(new, mixed_precision=self._mixed_precision)
        except VerifyError as error:
            raise attribute_to(new, error) from None
        finally:
            new._parent = None
        if new.shape is OMITTED:
            new.shape = inferred

    def __getattr__(self, method: str) -> Callable[..., Instruction]:
        if method not in _METHODS:
            raise AttributeError(f"Builder has no op '{method}'{suggestion(method, _METHODS)}")
        return functools.partial(self.op, _METHODS[method])

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *_METHODS})


def _bind(
    op: Op, arguments: tuple[Any, ...], named: dict[str, Any]
) -> tuple[tuple[Instruction, ...], dict[str, Any]]:
    """The operands and the attributes of a call."""
    count = next((at for at, a in enumerate(arguments) if not isinstance(a, Instruction)), None)
    operands, values = arguments[:count], () if count is None else arguments[count:]
    unnamed = [n for n, a in op.attributes.items() if a.default is REQUIRED and n not in named]
    if len(values) > len(unnamed):
        raise EditError(
            f"{op.opcode} takes instructions{''.join(f', then {name}' for name in unnamed)}, and "
            f"the rest by keyword, but was also given {values[len(unnamed)]!r}"
        )
    attributes = {}
    for name, value in {**dict(zip(unnamed, values)), **named}.items():
        if name not in op.attributes:
            hint = suggestion(name, op.attributes)
            raise EditError(f"{op.opcode} has no attribute '{name}'{hint}")
        try:
            if value is not None:
                attributes[name] = as_attribute(op.attributes[name], value)
        except EditError:
            attributes[name] = frozen(value)  # for the op's rule to refuse
    return operands, attributes


def _adopt(module: Module, computations: tuple[Computation, ...]) -> None:
    """Adds those that are in no module yet, with what they call."""
    reached = post_order(computations, lambda each: () if each.parent else each.callees)
    for each in reached:
        if each.parent not in (None, module):
            raise EditError(f"'{each.name}' is in another module: use its clone()")
    if module._computations:
        module.set_entry(module.entry)  # or the last one added would become the entry
    for each in reached:
        if each.parent is None:
            module.add_computation(each)
