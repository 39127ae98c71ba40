"""Shardy's shardings, which are text in frontend attributes, must name meshes that exist."""

from __future__ import annotations

from hlokit.errors import HloError
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.shardy import read_shardings
from hlokit.ops import expect
from hlokit.verifier.audit import Audit


def check(audit: Audit) -> None:
    module = audit.module
    if module["is_scheduled"] or module.source.is_excerpt:  # nothing reads them any more
        return
    if "\\" in dict(module["frontend_attributes"]).get("xla.sdy.meshes", ""):
        return  # older versions of Shardy escaped the text twice, which we do not read
    seen: set[str] = set()
    for instructions in audit.sound.values():
        for each in instructions:
            for name, text in each._attributes.get("frontend_attributes", ()):
                if name.startswith("xla.sdy.") and text not in seen:
                    seen.add(text)
                    audit.apply(_check_names, each, text, module)


def _check_names(_: Instruction, text: str, module: Module) -> None:
    try:
        read_shardings(text, module, "")
    except HloError as error:
        raise expect.refusal("shardy-mesh", error.message) from None
