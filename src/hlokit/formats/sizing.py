"""`with_sizes`: an ordinary module from one with symbolic dimensions."""

from __future__ import annotations

import re
from typing import Any

from hlokit.errors import ParseError, RunError
from hlokit.formats.sources import Source, as_module
from hlokit.formats.stablehlo import Sizes, from_stablehlo
from hlokit.ir.module import Module
from hlokit.ir.symbolic import symbolic_text
from hlokit.units import counted

_PREAMBLE = re.compile(r"\A.*(?:error|INVALID_ARGUMENT): ")


def with_sizes(source: Source, *arguments: Any) -> Module:
    """The module for arguments of these sizes, of a program that has symbolic dimensions.

    An argument is an array, or anything with a `shape`. Any other module comes back as it is.
    """
    module = as_module(source)
    if not (text := symbolic_text(module)):
        return module
    import numpy as np

    file, parameters = module.source.file, module.entry.parameters
    if len(arguments) != len(parameters):
        wanted = counted(len(parameters), "argument")
        raise RunError(f"'{module.name}' takes {wanted}, but got {len(arguments)}", file=file)
    sizes = [tuple(map(int, np.shape(each))) for each in arguments]
    for parameter, given in zip(parameters, sizes):
        if parameter.shape.is_array and not parameter.shape.admits(given):
            what = f"parameter {parameter['number']} must be {parameter.shape.with_layout(None)}"
            raise RunError(f"{what}, but its dimensions are {list(given)}", file=file)
    scalars = {
        number: int(value)
        for number, (parameter, value) in enumerate(zip(parameters, arguments))
        if parameter.shape.element_type.is_integer
        and not sizes[number]
        and hasattr(value, "__int__")
    }
    try:
        return from_stablehlo(text, file, Sizes(sizes, scalars))
    except ParseError as error:
        reason = _PREAMBLE.sub("", error.message.partition("\n")[0])
        message = f"'{module.name}' cannot take arguments of these sizes: {reason}"
        raise RunError(message, file=file) from None
