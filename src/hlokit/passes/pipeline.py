"""Running passes in turn, with the verifier between them."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator

from hlokit.errors import HloError, VerifyError
from hlokit.ir.module import Module
from hlokit.ir.snapshot import Snapshot, own_module
from hlokit.passes.registry import Pass, get_pass


class Pipeline:
    """Passes, by name or as functions, singly or in a list, that together are a pass.

    The module is verified first and after each change. With `fixed_point`, the passes are
    repeated until none changes anything, and it is an error if `max_rounds` are not enough.
    """

    def __init__(
        self,
        *passes: Pass | str | Iterable[Pass | str],
        fixed_point: bool = False,
        max_rounds: int = 50,
        layout_sensitive: bool = False,
        allow_mixed_precision: bool = False,
    ) -> None:
        self._passes = list(_named(passes))
        self._fixed_point = fixed_point
        self._max_rounds = max_rounds
        self._strictness = (layout_sensitive, allow_mixed_precision)

    def __call__(self, module: Module | Snapshot) -> bool:
        module = own_module(module)
        self._verify(module)
        changers = self._round(module)
        changed, rounds = bool(changers), 1
        while changers and self._fixed_point:
            if rounds >= self._max_rounds:
                raise HloError(
                    f"module '{module.name}' did not settle in {rounds} rounds: "
                    f"it is still being changed by {', '.join(changers)}"
                )
            changers, rounds = self._round(module), rounds + 1
        return changed

    def _round(self, module: Module) -> list[str]:
        """The names of the passes that changed the module."""
        changers = []
        for name, run in self._passes:
            changed: object = run(module)
            if changed not in (True, False):
                raise HloError(
                    f"pass '{name}' returned {type(changed).__name__}, but must edit the module "
                    "in place and return whether it changed it"
                )
            if changed:
                changers.append(name)
                self._verify(module, after=name)
        return changers

    def _verify(self, module: Module, after: str | None = None) -> None:
        from hlokit.verifier import verify

        try:
            verify(module, *self._strictness)
        except VerifyError as error:
            if after is not None:
                error.message = f"pass '{after}' broke module '{module.name}': {error.message}"
                error.args = (error.message,)
            raise


def _named(passes: Iterable[object]) -> Iterator[tuple[str, Pass]]:
    for each in passes:
        if isinstance(each, str):
            yield each, get_pass(each)
        elif callable(each):
            yield pass_name(each), each
        elif isinstance(each, Iterable):
            yield from _named(each)
        else:
            raise TypeError(f"a pass is a name or a function, not {type(each).__name__}")


def pass_name(given: Pass | str) -> str:
    while isinstance(given, functools.partial):
        given = given.func
    return given if isinstance(given, str) else getattr(given, "__name__", type(given).__name__)
