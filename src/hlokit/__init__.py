"""Parse, print, verify, replay, edit and debug XLA's HLO. `__init__.pyi` lists the public names."""

from hlokit._lazy import export

__all__, __getattr__, __dir__ = export(__name__)
