"""From a wrong result to its cause. `__init__.pyi` lists the public names."""

from hlokit._lazy import export

__all__, __getattr__, __dir__ = export(__name__)
