from .checking import filecheck as filecheck
from .unit import HloVerifiedTestBase as HloVerifiedTestBase
from .verified import VerifiedModules as VerifiedModules
