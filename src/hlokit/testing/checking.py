"""LLVM's FileCheck directives, matched against a module's text."""

from __future__ import annotations

import io

from filecheck.finput import FInput
from filecheck.matcher import Matcher
from filecheck.options import Options
from filecheck.parser import Parser, pattern_for_opts

from hlokit.formats.sources import Source
from hlokit.formats.text.print_options import PrintOptions
from hlokit.formats.text.printer import to_text

__tracebackhide__ = __unittest = True


def filecheck(subject: Source, checks: str, *, prefix: str = "CHECK") -> None:
    """Fails unless the text meets the `CHECK:` lines in `checks`, of which there must be some.

    A module is printed as XLA's own tests print it: without operand shapes, and constants in full.
    """
    if not isinstance(subject, str):
        subject = to_text(subject, PrintOptions(print_large_constants=True))
    options = Options("checks", "module", check_prefixes=[prefix])
    directives = Parser(options, io.StringIO(checks), *pattern_for_opts(options))
    matcher = Matcher(options, FInput("module", subject), directives)
    matcher.stderr = complaint = io.StringIO()
    if matcher.run():
        raise AssertionError(f"{complaint.getvalue()}\nThe text was:\n{subject}")
