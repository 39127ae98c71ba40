"""`tpu_custom_call`, which holds a Pallas kernel for the TPU.

`mosaic/` does the work, and is imported only for a module that has such a kernel.
"""

from __future__ import annotations

import functools

from hlokit.custom_calls.expansion import Expander
from hlokit.custom_calls.mosaic import REPORT, is_kernel
from hlokit.custom_calls.targets import MALFORMED, Arithmetic, Function, expands, kernel
from hlokit.errors import HloError, shorten
from hlokit.ir.instruction import Instruction


def obstacle(call: Instruction) -> str | None:
    """Why hlokit cannot run a call's kernel, if it has one. The call is then a plugin's job."""
    return _obstacle(call["backend_config"]) if is_kernel(call) else None


def _is_runnable(call: Instruction) -> bool:
    return is_kernel(call) and not obstacle(call)


def _arithmetic(call: Instruction) -> Arithmetic:
    from hlokit.custom_calls.mosaic.cost import arithmetic_of

    return arithmetic_of(call)


def _bytes(call: Instruction) -> int:
    from hlokit.custom_calls.mosaic.cost import bytes_of

    return bytes_of(call)


def _least_flops(call: Instruction) -> int:
    from hlokit.custom_calls.mosaic.cost import certain_products

    return certain_products(call)


@expands(
    _is_runnable,
    platform="tpu",
    users_code=True,
    arithmetic=_arithmetic,
    bytes_moved=_bytes,
    least_flops=_least_flops,
)
def _expand(b: Expander, call: Instruction, *operands: Instruction) -> list[Instruction]:
    from hlokit.custom_calls.mosaic.grid import expand

    return expand(b, call, operands)


@kernel(REPORT, on_host=True, any_float=True)
def _report(call: Instruction) -> Function:
    from hlokit.custom_calls.mosaic.checks import reporter

    return reporter(call)


@functools.lru_cache(maxsize=1024)
def _obstacle(backend_config: str) -> str | None:
    from hlokit.custom_calls.mosaic.grid import require_runnable
    from hlokit.custom_calls.mosaic.kernel import read_kernel

    try:
        require_runnable(read_kernel(backend_config))
    except NotImplementedError as error:
        return str(error)
    except MALFORMED as error:
        reason = error.message if isinstance(error, HloError) else str(error)
        return f"its code is malformed: {shorten(reason)}"
    return None
