"""A kernel's code as text for people: an op a line, in the manner of HLO, with its Python line."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import PureWindowsPath
from typing import Any

from hlokit.custom_calls.mosaic.code import Block, Dense, Operation, Type, Value
from hlokit.custom_calls.mosaic.kernel import Kernel
from hlokit.errors import printable, shorten

_MOST_ITEMS = 16
_DEFAULTS = re.compile(r"#arith\.\w+<none>")
_PREDICATES = {
    "arith.cmpi": ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"),
    "arith.cmpf": (
        *("false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord"),
        *("ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true"),
    ),
}


def predicate_of(comparison: Operation) -> str:
    return _PREDICATES[comparison.name][int(comparison["predicate"])]


def kernel_text(kernel: Kernel, operand_count: int) -> str:
    """`operand_count` is the call's, which tells its inputs from its outputs."""
    return "\n".join(map(printable, _Printer(kernel, operand_count).lines()))


def ref_names(kernel: Kernel, operand_count: int) -> dict[Value, str]:
    refs = [window.ref for window in kernel.windows]
    count = operand_count - kernel.first_input
    groups = {
        "scalars": kernel.scalars,
        "input": refs[:count],
        "output": refs[count:],
        "scratch": kernel.scratch,
    }
    return {ref: f"{kind}{at}" for kind, group in groups.items() for at, ref in enumerate(group)}


class _Printer:
    def __init__(self, kernel: Kernel, operand_count: int) -> None:
        self._kernel, self._names = kernel, ref_names(kernel, operand_count)
        self._count, self._line = 0, ""

    def lines(self) -> Iterator[str]:
        kernel = self._kernel
        shared = [f"i{at}" for at in range(len(kernel.grid))]
        self._names.update(zip(kernel.indices, shared))
        shared += (self._names[each] for each in kernel.scalars)
        bounds = ("?" if each < 0 else each for each in kernel.grid)
        grid = ", ".join(f"{name} < {bound}" for name, bound in zip(shared, bounds))
        yield f"kernel {kernel.name or 'main'}, grid ({grid}) {{"
        yield from (f"  {self._declared([each])}" for each in kernel.scalars)
        for window in kernel.windows:
            if window.index_map is None:
                yield f"  {self._declared([window.ref])}"
                continue
            body = window.index_map.regions[0]
            self._names.update(zip(body.arguments, shared))
            inside = list(self._block(body, "    "))
            unit = "element" if window.padding else "block"
            if len(inside) == 1:
                index = self._listed(body.operations[-1].operands)
                yield f"  {self._declared([window.ref])} at {unit} ({index})"
            else:
                yield from (f"  {self._declared([window.ref])} at {unit} {{", *inside, "  }")
        yield from (f"  {self._declared([each])}" for each in kernel.scratch)
        yield ""
        self._line = ""
        yield from self._block(kernel.function.regions[0], "  ")
        yield "}"

    def _block(self, block: Block, indent: str) -> Iterator[str]:
        for op in block.operations:
            if op.name == "arith.constant" and len(text := _constant(op)) < 30:
                self._names[op.results[0]] = text
            elif op.name == "arith.index_cast":
                self._names[op.results[0]] = self._listed(op.operands)
            elif op.operands or not op.name.endswith((".yield", ".return")):
                yield from self._operation(op, indent)

    def _operation(self, op: Operation, indent: str) -> Iterator[str]:
        results = f"{self._declared(op.results)} = " if op.results else ""
        text = f"{indent}{results}{op.name}({self._listed(op.operands)})"
        text += "".join(f", {name}={value}" for name, value in _attributes(op))
        note = ""
        if frame := op.location.frame:
            line = f"{PureWindowsPath(frame.file).name}:{frame.line}"
            note, self._line = "" if line == self._line else f"  // {line}", line
        blocks = [each for each in op.regions if each.operations]
        if not blocks:
            yield text + note
            return
        for block in blocks:
            arguments = f" ({self._declared(block.arguments)})" if block.arguments else ""
            inside = list(self._block(block, indent + "  "))
            if inside or block is blocks[0]:
                yield from (f"{text}{arguments} {{{note}", *inside)
            text, note = indent + ("} else" if op.name == "scf.if" else "} do"), ""
        yield indent + "}"

    def _declared(self, values: Sequence[Value]) -> str:
        for each in values:
            if each not in self._names:
                self._names[each], self._count = f"%{self._count}", self._count + 1
        return ", ".join(f"{self._names[each]}: {each.type}" for each in values)

    def _listed(self, values: Sequence[Value]) -> str:
        return ", ".join(self._names.get(each, "?") for each in values)


def _attributes(op: Operation) -> Iterator[tuple[str, str]]:
    for name, value in op.attributes.items():
        if name == "predicate" and op.name in _PREDICATES:
            yield name, predicate_of(op)
        elif name == "value" and op.name == "arith.constant":
            yield name, _constant(op)
        elif (
            name != "operandSegmentSizes"
            and value != ()
            and not _DEFAULTS.match(text := _spelled(value))
        ):
            yield name, text


def _constant(op: Operation) -> str:
    from hlokit.custom_calls.mosaic.constants import value_of

    value = value_of(op)
    return shorten(" ".join(str(value).split()))


def _spelled(value: Any, depth: int = 0) -> str:
    if isinstance(value, Type | int):
        return str(value)
    if isinstance(value, str):
        inside = re.fullmatch(r"#(?:tpu|vector)\.\w+<(.*)>", value)
        return shorten(inside[1] if inside else value if value.startswith("#") else repr(value))
    if isinstance(value, list | tuple) and not isinstance(value, Dense) and depth < 2:
        items = [_spelled(each, depth + 1) for each in value[:_MOST_ITEMS]]
        return f"{{{','.join([*items, '...'] if value[_MOST_ITEMS:] else items)}}}"
    return "..."
