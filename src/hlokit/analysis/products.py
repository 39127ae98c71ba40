"""The type in which a chip does a product, and how fast."""

from __future__ import annotations

import contextlib
import re

from hlokit.analysis.chips import Chip
from hlokit.analysis.platforms import TPU
from hlokit.custom_calls.config import Config, read_config
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction

_ALGORITHM = re.compile(r"dot_(?:any_)?([a-z]+\d+)_.*?(?:_x(\d))?")
_TPU_PASSES = {"high": 3, "highest": 6}
# What a chip uses for a type that it lacks. Emulated f64 is slower still than this says.
_NEXT = {"f4": "f8", "s4": "s8", "f8": "bf16", "s8": "bf16", "tf32": "bf16"}
_BF16_PASSES = {"f32": 6, "f64": 6}


def factors(product: Instruction) -> tuple[Instruction, ...]:
    return product.operands[:2]


def is_product(instruction: Instruction) -> bool:
    """A dot or a convolution, or a library's call for one."""
    if instruction.opcode == "custom-call":
        return bool(instruction["custom_call_target"].startswith(("__cublas", "__cudnn$conv")))
    return "operand_precision" in instruction.op.attributes


def precision_of(product: Instruction) -> str:
    """Its algorithm, or the lower precision of its operands, or else "default"."""
    algorithm = product.attributes.get("algorithm", "unset")
    given = list(product.attributes.get("operand_precision", ()))
    if "precision_config" in product["backend_config"]:
        with contextlib.suppress(ValueError, AttributeError):
            config = read_config(product["backend_config"])
            config = config.get("gemm_backend_config", config).get("precision_config", Config())
            algorithm = str(config.get("algorithm", "unset")).lower().removeprefix("alg_")
            given = [str(each).lower() for each in config.repeated("operand_precision")]
    if algorithm.startswith("dot_"):
        return str(algorithm)
    return str(min(given, key=lambda each: _TPU_PASSES.get(each, 1), default="default"))


def rate_of(chip: Chip, element_type: ElementType, precision: str = "default") -> float:
    """FLOPs a second."""
    kind, passes = _kind(element_type), 1
    if algorithm := _ALGORITHM.fullmatch(precision):
        kind, passes = algorithm[1], int(algorithm[2] or 1)
    elif kind == "f32" and chip.platform is TPU:
        kind, passes = "bf16", _TPU_PASSES.get(precision, 1)
    elif kind == "f32" and precision != "highest":
        kind = "tf32"
    while kind not in chip.product_flops:
        kind, passes = _NEXT.get(kind, "bf16"), passes * _BF16_PASSES.get(kind, 1)
    return chip.product_flops[kind] / passes


def _kind(element_type: ElementType) -> str:
    real = element_type.component
    if not real.is_float:
        return "s4" if real.bits <= 4 else "s8"
    return {4: "f4", 6: "f8", 8: "f8", 16: "bf16"}.get(real.bits, str(real))


def factor_type(product: Instruction) -> ElementType:
    """The wider of its factors' types, as they were before any cast and scaling: XLA gives those
    to a narrow unit. A kernel's factors are taken to be its largest operands."""
    given = factors(product)
    if not is_product(product):
        largest = sorted(product.operands, key=lambda each: -each.shape.size)[:2]
        types = (each.shape.element_type for each in largest if each.shape.is_array)
        return min(types, key=lambda each: each.bits, default=ElementType.F32)
    return max(map(_narrowest, given), key=lambda each: each.bits, default=ElementType.F32)


def _narrowest(value: Instruction) -> ElementType:
    own = value.shape.element_type
    for _ in range(6):
        if value.opcode == "convert":
            before = value.operands[0].shape.element_type
            return before if before.bits <= 8 and before.bits < own.bits else own
        scaled = [each for each in value.operands if each.opcode != "broadcast"]
        if len(scaled) != 1 or not (value.op.moves or value.opcode in ("multiply", "divide")):
            break
        value = scaled[0]
    return own
