"""`tpu_custom_call`, which holds a Pallas kernel for the TPU. `mosaic/` does the work."""

from __future__ import annotations

import functools

from hlokit.custom_calls.expansion import Expander
from hlokit.custom_calls.kernel_names import kernel_name
from hlokit.custom_calls.mosaic.checks import REPORT, reporter
from hlokit.custom_calls.mosaic.kernel import Kernel, is_kernel, read_kernel
from hlokit.custom_calls.targets import MALFORMED, declare, expands
from hlokit.errors import HloError, shorten
from hlokit.ir.instruction import Instruction

declare(REPORT, kernel=reporter, on_host=True, any_float=True)


def obstacle(call: Instruction) -> str | None:
    """Why hlokit cannot run a call's kernel, if it has one. The call is then a plugin's job."""
    return _obstacle(call["backend_config"]) if is_kernel(call) else None


def is_runnable(call: Instruction) -> bool:
    return is_kernel(call) and not obstacle(call)


@expands(is_runnable, platform="tpu", users_code=True)
def _expand(b: Expander, call: Instruction, *operands: Instruction) -> list[Instruction]:
    from hlokit.custom_calls.mosaic.grid import expand

    kernel = read_kernel(call["backend_config"])
    return expand(b, call, kernel, kernel_name(call) or call.name, operands)


@functools.lru_cache(maxsize=1024)
def _obstacle(backend_config: str) -> str | None:
    try:
        _check(read_kernel(backend_config))
    except NotImplementedError as error:
        return str(error)
    except MALFORMED as error:
        reason = error.message if isinstance(error, HloError) else str(error)
        return f"its code is malformed: {shorten(reason)}"
    return None


def _check(kernel: Kernel) -> None:
    from hlokit.custom_calls.mosaic import dialects  # noqa: F401
    from hlokit.custom_calls.mosaic.translator import ENDINGS, RULES, address_of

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
