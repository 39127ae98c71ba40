"""What the printer shows, under XLA's names and with XLA's defaults."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal


@dataclass(kw_only=True, slots=True)
class PrintOptions:
    """XLA's options for printing. Like XLA's, the defaults leave large constants out."""

    print_large_constants: bool = False  # those of over ten elements, and tuples
    print_only_essential_constants: bool = False  # integers, and arrays of all 0 or all 1
    print_metadata: bool = True
    print_backend_config: bool = True
    print_infeed_outfeed_config: bool = True
    print_extra_attributes: bool = True  # each op's own
    print_control_dependencies: bool = True
    print_full_replica_group_list: bool = False  # iota and mesh groups as lists
    print_subcomputation_mode: Literal["off", "name_only", "full_bodies"] = "name_only"
    """Or "off", or "full_bodies" for callees inside their callers."""
    print_result_shape: bool = True
    print_operand_shape: bool = False
    print_program_shape: bool = True
    include_layout_in_shapes: bool = True
    print_operand_names: bool = True
    print_operand_index_annotation_interval: int = 5  # of `/*index=N*/`; 0 for never
    compact_operands: bool = False  # only the first four
    print_percent: bool = True
    print_ids: bool = True  # the `.N` of names
    canonicalize_instruction_names: bool = False  # `tmp_0`, `tmp_1` and so on
    canonicalize_computations: bool = False  # as listed, not depth first from the entry
    syntax_sugar_async_ops: bool = True  # `add-start` for an `async-start` of one `add`
    is_in_nested_computation: bool = False  # computations have no names
    indent_amount: int = 0  # levels of two spaces

    @staticmethod
    def short_parsable() -> PrintOptions:
        """The least that can be read back. It leaves out metadata and control dependencies."""
        return PrintOptions(
            print_large_constants=True,
            print_metadata=False,
            print_control_dependencies=False,
            print_program_shape=False,
            print_operand_index_annotation_interval=0,
            print_percent=False,
        )

    @staticmethod
    def canonical() -> PrintOptions:
        """The same for modules that differ only in the names of their instructions."""
        return replace(
            PrintOptions.short_parsable(),
            print_large_constants=False,
            print_subcomputation_mode="full_bodies",
            print_backend_config=False,
            print_operand_names=False,
            print_operand_shape=True,
            canonicalize_instruction_names=True,
        )

    @staticmethod
    def fingerprint() -> PrintOptions:
        """Canonical, and also without the names of computations and most constants."""
        return replace(
            PrintOptions.canonical(),
            print_infeed_outfeed_config=False,
            print_only_essential_constants=True,
            print_full_replica_group_list=True,
            print_ids=False,
            canonicalize_computations=True,
        )


PRESETS = {
    "short": PrintOptions.short_parsable,
    "canonical": PrintOptions.canonical,
    "fingerprint": PrintOptions.fingerprint,
}


def losing_nothing(preset: str | None = None, **chosen: Any) -> PrintOptions:
    """XLA's presets drop constants and control edges. Here that takes an option of its own."""
    kept: dict[str, Any] = {
        "print_large_constants": True,
        "print_only_essential_constants": False,
        "print_control_dependencies": True,
    }
    return replace(PRESETS[preset]() if preset else PrintOptions(), **kept | chosen)
