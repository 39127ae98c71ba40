"""Testing passes and modules, under pytest or unittest. `__init__.pyi` lists the public names."""

from hlokit._lazy import export

__all__, __getattr__, __dir__ = export(__name__)
