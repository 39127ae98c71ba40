"""Modules that are verified when a test gets them, and again when it ends."""

from __future__ import annotations

from collections.abc import Sequence

from hlokit.backends.interface import Backend, RunOptions
from hlokit.errors import VerifyError
from hlokit.formats.sources import Source, as_snapshot
from hlokit.formats.text.parser import parse
from hlokit.ir.module import Module
from hlokit.ir.names import Names
from hlokit.ir.snapshot import Snapshot, own_module
from hlokit.ir.value import Value
from hlokit.passes.pipeline import Pipeline, pass_name
from hlokit.passes.registry import Pass
from hlokit.verifier import verify

__tracebackhide__ = __unittest = True  # pytest and unittest then show the test's line, not ours


class VerifiedModules:
    """What the `hlo` fixture gives, and what `HloVerifiedTestBase` adds to a test case."""

    layout_sensitive = False
    allow_mixed_precision = False

    def __init__(
        self,
        *,
        name: str = "module",
        layout_sensitive: bool | None = None,
        allow_mixed_precision: bool | None = None,
    ) -> None:
        if layout_sensitive is not None:
            self.layout_sensitive = layout_sensitive
        if allow_mixed_precision is not None:
            self.allow_mixed_precision = allow_mixed_precision
        self._module_name = Names().claim(name)
        self._own_module: Module | None = None
        self._handed_out: list[Module] = []

    @property
    def module(self) -> Module:
        """The test's own module: the one that was parsed into it, or else an empty one."""
        if self._own_module is None:
            self._own_module = self.create_new_verified_module()
        return self._own_module

    def create_new_verified_module(self, name: str | None = None) -> Module:
        """An empty module, named after the test unless `name` is given."""
        return self._hand_out(Module(name or self._module_name))

    def parse_and_verify_module(self, text: str) -> Module:
        """Parses `text` into `module`. A test can do so once, before it uses `module`."""
        if self._own_module is not None and self._own_module.computations:
            raise AssertionError(
                f"the test already has its module, '{self._own_module.name}': "
                "use parse_and_return_verified_module for more"
            )
        self._own_module = self.parse_and_return_verified_module(text)
        return self._own_module

    def parse_and_return_verified_module(self, text: str) -> Module:
        """Parses and verifies a further module, which is verified again when the test ends."""
        module = parse(text)
        verify(module, self.layout_sensitive, self.allow_mixed_precision)
        return self._hand_out(module)

    def run_pass(self, function: Pass | str, module: Module | Snapshot) -> bool:
        """Runs a pass and verifies the module. Fails if the pass misreports a change."""
        module = own_module(module)
        before = str(module)
        changed = Pipeline(
            function,
            layout_sensitive=self.layout_sensitive,
            allow_mixed_precision=self.allow_mixed_precision,
        )(module)
        if changed != (str(module) != before):
            said, did = ("a change", "made none") if changed else ("no change", "made one")
            raise AssertionError(f"pass '{pass_name(function)}' reported {said}, but {did}")
        return changed

    def run_and_filecheck(
        self, text: str, function: Pass | str, checks: str | None = None
    ) -> Module:
        """The module after the pass, which must meet `checks`, or else those in `text` itself."""
        from hlokit.testing.checking import filecheck

        module = self.parse_and_return_verified_module(text)
        self.run_pass(function, module)
        filecheck(module, text if checks is None else checks)
        return module

    def run_and_compare(
        self,
        actual: Source,
        expected: Source,
        arguments: Sequence[Value] | None = None,
        *,
        rtol: float | None = None,
        atol: float | None = None,
        backend: str | Backend = "builtin",
        options: RunOptions | None = None,
    ) -> None:
        """Fails unless two modules give the same result, by default on a snapshot's arguments or
        else fake ones. They may differ as far as the rounding in `expected` explains."""
        from hlokit.fake_data.arguments import fake_arguments
        from hlokit.replay.inputs import Inputs
        from hlokit.replay.rounding import Rounding, coarsest_products, platform_of
        from hlokit.replay.running import argument_checker, run, unpack

        (first, own), (second, recorded) = (
            unpack(
                self.parse_and_return_verified_module(x) if isinstance(x, str) else as_snapshot(x)
            )
            for x in (actual, expected)
        )
        if arguments is None:
            arguments = recorded or own or fake_arguments(second, options.seed if options else 0)
        results = [
            run(each, *arguments, backend=backend, options=options) for each in (first, second)
        ]
        inputs = Inputs([argument_checker(second)(arguments)], "snapshot")
        hardware = coarsest_products([platform_of(backend)])
        rounding = Rounding(second, inputs, options or RunOptions(), hardware)
        if not (comparison := rounding.compare(results[0], results[1], rtol, atol)).matches:
            verb = "differ" if comparison.verdict == "mismatch" else "may differ"
            raise AssertionError(f"'{first.name}' and '{second.name}' {verb}:\n{comparison}")

    def verify_modules(self) -> None:
        """Fails if any module that was handed out is broken. It is called when the test ends."""
        modules, self._handed_out = self._handed_out, []
        complaints = []
        for module in modules:
            try:
                verify(module, self.layout_sensitive, self.allow_mixed_precision)
            except VerifyError as error:
                complaints += [f"the test left module '{module.name}' broken:", *error.errors]
        if complaints:
            raise AssertionError("\n".join(map(str, complaints)))

    def _hand_out(self, module: Module) -> Module:
        self._handed_out.append(module)
        return module
