"""What can be turned off in XLA, and `Cure`, which says so in the two forms that users need."""

from __future__ import annotations

import dataclasses
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from hlokit.backends.xla.backend import XlaBackend
from hlokit.backends.xla.lowering import platform_kind
from hlokit.reports import Lines, Report, Section

DISABLE = "xla_disable_hlo_passes"
# Without these the code is wrong, or is no longer the program that was asked for.
_ESSENTIAL = re.compile(r"layout-assignment|copy-insertion|fusion-wrapper|.*spmd.*|shardy-xla")
_COSTLY = ("algsimp", "fusion", "priority-fusion")  # to do without, so others are preferred
_ALIASING = ("alias_scope", "noalias", "invariant_load")
# By platform, the mildest first. Those that a version of jaxlib lacks are found out and left.
_SETTINGS: dict[str, dict[str, bool | int | str]] = {
    "cpu": {
        "xla_cpu_enable_fast_math": False,
        "xla_cpu_enable_fast_min_max": False,
        "xla_cpu_enable_platform_dependent_math": False,
        "xla_cpu_experimental_ynn_fusion_type": "",
        "xla_cpu_use_xnnpack": False,
        "xla_cpu_use_onednn": False,
        "xla_cpu_use_fusion_emitters": False,
        "xla_cpu_max_isa": "AVX",
        "xla_cpu_multi_thread_eigen": False,
    },
    "gpu": {
        "xla_gpu_enable_triton_gemm": False,
        "xla_gpu_enable_cublaslt": False,
        "xla_gpu_enable_latency_hiding_scheduler": False,
        "xla_gpu_enable_command_buffer": "",
        "xla_gpu_autotune_level": 0,
    },
}
_EVERYWHERE: dict[str, bool | int | str] = {
    "xla_allow_excess_precision": False,
    **{f"xla_llvm_enable_{each}_metadata": False for each in _ALIASING},
    "xla_backend_optimization_level": 0,
}


class Remedy(NamedTuple):
    """An option of the compiler. Each pass to turn off is a remedy of its own."""

    option: str
    value: bool | int | str


def remedies_for(platform: str, passes: Sequence[str], suspects: Sequence[str]) -> list[Remedy]:
    """In the order in which they are preferred."""
    names = dict.fromkeys([*suspects, *sorted(passes, key=_COSTLY.__contains__)])
    settings = _SETTINGS.get(platform_kind(platform), {}) | _EVERYWHERE
    optional = [Remedy(DISABLE, each) for each in names if not _ESSENTIAL.fullmatch(each)]
    return [*optional, *map(Remedy._make, settings.items())]


@dataclasses.dataclass(frozen=True, repr=False)
class Cure(Report):
    """The least to turn off in XLA that makes its answer right."""

    remedies: tuple[Remedy, ...]
    already_off: tuple[str, ...] = ()
    """Passes that the user has turned off, which an option of the same name must repeat."""

    @staticmethod
    def on(backend: XlaBackend, remedies: Sequence[Remedy]) -> Cure:
        """The cure for a backend, which keeps off the passes that its settings already turn off."""
        lists = re.findall(rf"--{DISABLE}=([\w,.-]*)", backend.all_flags)
        names = ",".join([*lists, str(backend.compiler_options.get(DISABLE, ""))]).split(",")
        return Cure(tuple(remedies), tuple(filter(None, names)))

    @property
    def passes(self) -> list[str]:
        """The names of those to turn off."""
        return [str(each.value) for each in self.remedies if each.option == DISABLE]

    @property
    def compiler_options(self) -> dict[str, bool | int | str]:
        """For `jax.jit`."""
        options = dict(self.remedies)
        if self.passes:
            options[DISABLE] = ",".join(dict.fromkeys([*self.already_off, *self.passes]))
        return options

    @property
    def xla_flags(self) -> str:
        """For the variable `XLA_FLAGS`."""
        return " ".join(
            f"--{name}={str(value).lower() if isinstance(value, bool) else value}"
            for name, value in self.compiler_options.items()
        )

    def applied(self, backend: XlaBackend) -> XlaBackend:
        """The backend with these options."""
        options = {**backend.compiler_options, **self.compiler_options}
        return dataclasses.replace(backend, compiler_options=options)

    def _sections(self, top: int | None) -> Iterator[Section]:
        passes = [f"turning off {' and '.join(map(repr, self.passes))}"] if self.passes else []
        others = [f"setting {each.option}" for each in self.remedies if each.option != DISABLE]
        forms = [
            f"  XLA_FLAGS={shlex.quote(self.xla_flags)}",
            f"  jax.jit(f, compiler_options={self.compiler_options!r})",
        ]
        yield [f"{' and '.join([*passes, *others])} cures it", Lines(forms)]

    def _data(self, top: int | None) -> Any:
        return {key: getattr(self, key) for key in ("passes", "xla_flags", "compiler_options")}
