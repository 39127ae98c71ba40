"""Reading and editing MLIR programs. This imports jaxlib, which bad input can abort."""

from __future__ import annotations

import contextlib
import functools
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jax.interpreters.mlir import make_ir_context
from jaxlib import _jax
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo
from jaxlib.mlir.passmanager import PassManager

from hlokit.errors import HloError, shorten
from hlokit.formats.stablehlo import ELIDED

_RESOURCE = re.compile(r'dense_resource<"?(.*?)"?> : ')
_BLOB = re.compile(r'^ +"?(.*?)"?: "0x[0-9A-F]{8}([0-9A-F]*)"', re.M)  # after its alignment
_DEQUANTIZE = "func.func(stablehlo-legalize-quantized-op-to-qdq,stablehlo-legalize-quant-to-math)"


def open_context() -> Any:
    """One that knows quantized types, and holds as text what it does not know."""
    context = make_ir_context()
    context.allow_unregistered_dialects = True
    # jaxlib registers `quant` nowhere, but reading any portable artifact loads it.
    stablehlo.deserialize_portable_artifact(context, _empty_artifact())
    return context


@functools.cache
def _empty_artifact() -> Any:
    return stablehlo.serialize_portable_artifact_str("module {}", stablehlo.get_minimum_version())


def parse(data: bytes, context: Any) -> Any:
    """A program with a `main`, from text, bytecode or a portable artifact."""
    program = ir.Module.parse(data, context)
    if any(each.operation.name.startswith("vhlo.") for each in program.body.operations):
        program = _jax.mlir.deserialize_portable_artifact(data, context)
    _name_main(program)
    return program


def serialize(program: Any, *, bytecode: bool = True, locations: bool = True) -> bytes:
    if not bytecode:
        return bytes(program.operation.get_asm(binary=True, enable_debug_info=locations))
    program.operation.write_bytecode(buffer := io.BytesIO())
    return buffer.getvalue()


def operations(program: Any) -> list[Any]:
    found = []

    def note(op: Any) -> Any:
        found.append(op)
        return ir.WalkResult.ADVANCE

    program.operation.walk(note)
    return found


def attributes(op: Any) -> dict[str, Any]:
    return {name: op.attributes[name] for name in op.attributes}


def main_of(program: Any) -> Any:
    return ir.SymbolTable(program.operation)["main"]


def functions(program: Any) -> Iterator[Any]:
    return (each for each in program.body.operations if each.operation.name == "func.func")


def _name_main(program: Any) -> None:
    """XLA converts only `main`, but an exported model's one public function has its own name."""
    named = {each.attributes["sym_name"].value: each for each in functions(program)}
    if "main" in named:
        return
    if not named:
        raise HloError("this MLIR has no function")
    public = [
        name
        for name, each in named.items()
        if "sym_visibility" not in each.attributes
        or each.attributes["sym_visibility"].value == "public"
    ]
    if len(public) != 1:
        found = f"several are public: {shorten(', '.join(public))}" if public else "none is public"
        raise HloError(f"no function is called main, and {found}; rename the one to read")
    for each in named.values():
        ir.SymbolTable.replace_all_symbol_uses(public[0], "main", each)
    ir.SymbolTable.set_symbol_name(named[public[0]], "main")


def made_plain(program: Any) -> Any:
    """Edited or read anew, to hold only the attributes, constants and types that XLA converts."""
    # The bindings do not tell these two kinds by their classes.
    examples = ("dense_resource<__elided__> : tensor<f32>", "#unknown.attribute")
    resource, opaque = (ir.Attribute.parse(each).typeid for each in examples)
    resources, types = [], set[Any]()
    for op in operations(program):
        if not program.context.is_registered_operation(op.name):
            raise HloError(f"{op.location}: {op.name} is not an op of StableHLO")
        for name in list(op.attributes):
            with contextlib.suppress(TypeError):  # the bindings cannot show a complex constant
                if (value := op.attributes[name]).typeid == resource:
                    resources.append((op, name))
                elif (known := _known(value, opaque)) is not value:
                    op.attributes[name] = known
        types.update(each.type for each in (*op.operands, *op.results))
        if op.name == "stablehlo.add" and str(op.result.type.element_type) == "i1":
            _add_as_or(op)
    blobs = _blobs(program) if resources else {}
    for number, (op, name) in enumerate(resources):
        _resolve(op, name, blobs, number)
    types.update(kind for each in functions(program) for kind in each.type.inputs)
    encodings = (each.encoding for each in types if isinstance(each, ir.RankedTensorType))
    if foreign := {str(each) for each in encodings if each is not None and each.typeid == opaque}:
        text = serialize(program, bytecode=False)  # only there can every type be changed at once
        for each in foreign:
            text = text.replace(f", {each}>".encode(), b">")
        program = ir.Module.parse(text)
    if any("!quant." in str(each) for each in types):
        _run(program, _DEQUANTIZE)
    return program


def _add_as_or(add: Any) -> None:
    """XLA's conversion folds true + true to false."""
    either = stablehlo.OrOp(*add.operands, loc=add.location, ip=ir.InsertionPoint(add))
    add.result.replace_all_uses_with(either.result)
    add.erase()


def _known(value: Any, opaque: Any) -> Any:
    """An attribute of another vendor's dialect becomes a string."""
    if value.typeid == opaque or (
        isinstance(value, ir.TypeAttr) and isinstance(value.value, ir.OpaqueType)
    ):
        return ir.StringAttr.get(str(value))
    if isinstance(value, ir.ArrayAttr):
        parts = [_known(each, opaque) for each in value]
        return value if parts == list(value) else ir.ArrayAttr.get(parts)
    if isinstance(value, ir.DictAttr):
        return ir.DictAttr.get({each.name: _known(each.attr, opaque) for each in value})
    return value


def _blobs(program: Any) -> dict[str, str]:
    """The data of each resource in hex. Only the printer gives it."""
    return dict(_BLOB.findall(program.operation.get_asm().rpartition("dialect_resources: {")[2]))


def _resolve(op: Any, name: str, blobs: dict[str, str], number: int) -> None:
    value = op.attributes[name]
    [key] = _RESOURCE.findall(str(value))
    if key in blobs:
        op.attributes[name] = ir.Attribute.parse(f'dense<"0x{blobs[key]}"> : {value.type}')
    elif op.name.endswith(".constant"):
        stand_in = ir.Operation.create(
            "stablehlo.custom_call",
            [op.result.type],
            attributes={
                "call_target_name": ir.StringAttr.get(ELIDED),
                "backend_config": ir.StringAttr.get(str(number)),  # or like ones would be merged
            },
            loc=op.location,
            ip=ir.InsertionPoint(op),
        )
        op.result.replace_all_uses_with(stand_in.result)
        op.erase()
    else:
        raise HloError(f"the {name} of a {op.name} were left out when this was printed")


def takes_unsized(function: Any) -> bool:
    return any(map(_is_unsized, function.type.inputs))


def _is_unsized(kind: Any) -> bool:
    """Whether a type has a dimension with neither a size nor a bound."""
    return isinstance(kind, ir.RankedTensorType) and not (kind.has_static_shape or kind.encoding)


def fix_arguments(program: Any, sizes: Sequence[Sequence[int]]) -> None:
    types = (
        ir.RankedTensorType.get(list(given), kind.element_type, loc=ir.Location.unknown())
        if _is_unsized(kind)
        else kind
        for kind, given in zip(main_of(program).type.inputs, sizes, strict=True)
    )
    _run(program, f"stablehlo-refine-arguments{{types='{','.join(map(str, types))}'}}")


def pin_arguments(program: Any, values: Mapping[int, int]) -> None:
    """Makes constants of scalar arguments, and checks at each run that they have not changed."""
    main = main_of(program)
    block = main.regions[0].blocks[0]
    with ir.InsertionPoint.at_block_begin(block), main.location:
        for number, value in values.items():
            argument = block.arguments[number]
            constant = stablehlo.constant(ir.Attribute.parse(f"dense<{value}> : {argument.type}"))
            argument.replace_all_uses_with(constant)
            stablehlo.custom_call([], [argument, constant], "check.expect_eq", has_side_effect=True)


def with_static_shapes(program: Any) -> Any:
    """A new program, with each shape that follows from those of the arguments."""
    uses_shardy = any(each.operation.name == "sdy.mesh" for each in program.body.operations)
    code = _jax.mlir.refine_polymorphic_shapes(serialize(program), enable_shardy=uses_shardy)
    return ir.Module.parse(code, program.context)


def _run(program: Any, passes: str) -> None:
    _register_passes()
    PassManager.parse(f"builtin.module({passes})").run(program.operation)


_register_passes = functools.cache(stablehlo.register_stablehlo_passes)
