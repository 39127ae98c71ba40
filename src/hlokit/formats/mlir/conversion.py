"""Between MLIR programs and XLA's protos. This imports jaxlib, which bad input can abort."""

from __future__ import annotations

from typing import Any

from jaxlib import _jax
from jaxlib.mlir import ir

from hlokit.errors import HloError
from hlokit.formats.mlir import programs
from hlokit.formats.mlir.signature import LAYOUT, MEMORY, SHARDING, Attributes, Requests
from hlokit.formats.stablehlo import COUNTS, Converted, Sizes
from hlokit.ir.symbolic import SYMBOLIC

_SIDES = ("arg_attrs", "res_attrs")
_WRAPPED = "_wrapped_jax_export_main"


def to_hlo(data: bytes, sizes: Sizes | None) -> Converted:
    with programs.open_context() as context:
        program = programs.made_plain(programs.parse(data, context))
        _name_arguments(program)
        if sizes is not None:
            return _sized(program, sizes)
        if programs.takes_unsized(programs.main_of(program)):
            _fold_into_one_call(program)
            return _as_it_stands(program)
        return converted(program)


def _sized(program: Any, sizes: Sizes) -> Converted:
    programs.fix_arguments(program, sizes.dimensions)
    try:
        return _as_it_stands(programs.with_static_shapes(program))
    except _jax.JaxRuntimeError:
        if not sizes.scalars:
            raise
    programs.pin_arguments(program, sizes.scalars)  # an older export takes each size as one
    return _as_it_stands(programs.with_static_shapes(program))


def converted(program: Any) -> Converted:
    """JAX leaves the shapes symbolic within an exported function that it calls."""
    if any(map(programs.takes_unsized, programs.functions(program))):
        program = programs.with_static_shapes(program)
    return _as_it_stands(program)


def _as_it_stands(program: Any) -> Converted:
    stated = programs.attributes(program.operation)
    counts = {ours: stated[theirs].value for ours, theirs in COUNTS.items() if theirs in stated}
    code = programs.serialize(program)
    computation = _jax.mlir.mlir_module_to_xla_computation(code, return_tuple=False)
    proto = computation.as_serialized_hlo_module_proto()
    return Converted(proto, counts, _output_paths(program), _requests(program))


def _requests(program: Any) -> Requests:
    main, keys = programs.main_of(program), (LAYOUT, MEMORY, SHARDING)
    stated, types = programs.attributes(main), (main.type.inputs, main.type.results)
    arguments, results = (
        tuple({key: each[key].value for key in keys if key in each} for each in side)
        for side in (stated.get(name, [{}] * len(each)) for name, each in zip(_SIDES, types))
    )
    return Requests(arguments, results)


def add_requests(program: Any, requests: Requests) -> None:
    main = programs.main_of(program)
    for name, side in zip(_SIDES, requests):
        if not any(side):
            continue
        stated = programs.attributes(main).get(name, [()] * len(side))
        main.attributes[name] = ir.ArrayAttr.get(
            [_joined(*e) for e in zip(stated, side, strict=True)]
        )


def _joined(old: Any, new: Attributes) -> Any:
    joined = {each.name: each.attr for each in old if each.name not in new}
    for key, value in new.items():
        if value is not None:
            joined[key] = (ir.BoolAttr if isinstance(value, bool) else ir.StringAttr).get(value)
    return ir.DictAttr.get(joined)


def _name_arguments(program: Any) -> None:
    """An export with symbolic dimensions names them only in the function that `main` wraps."""
    symbols = ir.SymbolTable(program.operation)
    if _WRAPPED in symbols:
        outer, inner = (symbols[each].regions[0].blocks[0].arguments for each in ("main", _WRAPPED))
        for argument, named in zip(reversed(list(outer)), reversed(list(inner))):
            argument.set_location(named.location)


def _fold_into_one_call(program: Any) -> None:
    """HLO cannot say symbolic shapes, so `main` becomes a call that holds the program's text."""
    main, text = programs.main_of(program), programs.serialize(program, bytecode=False)
    block = main.regions[0].blocks[0]
    for each in reversed(list(block.operations)):
        each.erase()
    for each in list(programs.functions(program)):
        if each != main:
            each.erase()
    with ir.InsertionPoint(block), main.location:
        settings = {"call_target_name": SYMBOLIC, "backend_config": text}
        call = ir.Operation.create(
            "stablehlo.custom_call",
            list(main.type.results),
            list(block.arguments),
            {name: ir.StringAttr.get(value) for name, value in settings.items()},
        )
        ir.Operation.create("func.return", operands=list(call.results))


def _output_paths(program: Any) -> list[str | None]:
    """JAX writes them on the results of `main`, and the conversion drops them."""
    main = programs.main_of(program)
    return [
        str(result["jax.result_info"].value) if "jax.result_info" in result else None
        for kind, result in zip(main.type.results, programs.attributes(main).get("res_attrs", ()))
        if str(kind).startswith("tensor")
    ]


def stablehlo_of_proto(
    proto: bytes, counts: dict[str, int], requests: Requests, bytecode: bool, locations: bool
) -> bytes:
    with programs.open_context():
        program = ir.Module.parse(_jax.mlir.hlo_to_stablehlo(proto))
        names = {each.name for each in programs.operations(program)}
        if foreign := sorted(e.removeprefix("mhlo.") for e in names if e.startswith("mhlo.")):
            try:  # those that it can, this makes custom calls of
                code = _jax.mlir.mhlo_to_stablehlo(programs.serialize(program))
            except _jax.JaxRuntimeError:
                raise HloError(f"StableHLO lacks an op among {', '.join(foreign)}") from None
            program = ir.Module.parse(code)
        add_requests(program, requests)
        for name, count in counts.items():
            number = ir.IntegerAttr.get(ir.IntegerType.get_signless(32), count)
            program.operation.attributes[COUNTS[name]] = number
        return programs.serialize(program, bytecode=bytecode, locations=locations)


def rewritten(text: bytes, bytecode: bool, locations: bool) -> bytes:
    with programs.open_context() as context:
        program = programs.parse(text, context)
        return programs.serialize(program, bytecode=bytecode, locations=locations)
