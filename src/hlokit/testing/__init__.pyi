from .checking import filecheck as filecheck
from .linting import assert_lint_free as assert_lint_free
from .unit import HloVerifiedTestBase as HloVerifiedTestBase
from .verified import VerifiedModules as VerifiedModules
