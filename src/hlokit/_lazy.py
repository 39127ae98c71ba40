"""Public names that are imported on first use, so that a program pays only for what it touches."""

from __future__ import annotations

import importlib
import re
import sys
from collections.abc import Callable
from typing import Any

_EXPORT = re.compile(r"^from (\.[\w.]+) import (\w+) as \2$", re.M)


def export(package: str) -> tuple[list[str], Callable[[str], Any], Callable[[], list[str]]]:
    """`__all__`, `__getattr__` and `__dir__` for the names in the package's `__init__.pyi`."""
    module = sys.modules[package]
    with open(f"{module.__file__}i", encoding="utf-8") as stub:
        homes = {name: home for home, name in _EXPORT.findall(stub.read())}

    def attribute(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module '{package}' has no attribute '{name}'")
        value = getattr(importlib.import_module(homes[name], package), name)
        setattr(module, name, value)
        return value

    return sorted(homes), attribute, lambda: sorted(homes)
