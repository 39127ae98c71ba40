from .nonfinite import NonFinite as NonFinite
from .nonfinite import find_nonfinite as find_nonfinite
from .tracing import Timing as Timing
from .tracing import Traced as Traced
from .tracing import profile as profile
from .tracing import trace as trace
