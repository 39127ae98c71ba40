"""A pass is a function that edits a module in place, and says whether it changed anything."""

from hlokit.passes.pipeline import Pipeline
from hlokit.passes.registry import Pass, get_pass, list_passes, load_passes, register_pass

__all__ = ["Pass", "Pipeline", "get_pass", "list_passes", "load_passes", "register_pass"]
