"""The base class for unittest."""

from __future__ import annotations

import unittest

from hlokit.ir.module import Module
from hlokit.testing.verified import VerifiedModules


class HloVerifiedTestBase(VerifiedModules, unittest.TestCase):
    """A test case whose modules are verified again after `tearDown`.

    Set `layout_sensitive` and `allow_mixed_precision` in a subclass, or pass them to `__init__`.
    """

    def __init__(self, methodName: str = "runTest", **strictness: bool) -> None:
        unittest.TestCase.__init__(self, methodName)
        VerifiedModules.__init__(self, name=methodName, **strictness)

    def _hand_out(self, module: Module) -> Module:
        if not self._handed_out:  # a cleanup runs even where a subclass forgets to call super()
            self.addCleanup(self.verify_modules)
        return super()._hand_out(module)
