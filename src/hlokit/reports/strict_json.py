"""Our records and NumPy's numbers, as data that any reader of JSON takes."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any


def strict_json(value: Any) -> Any:
    """A named tuple becomes an object, a complex number a pair, and a NaN or infinity a string."""
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, str):
        return str(value)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else json.dumps(value)
    if isinstance(value, complex):
        return strict_json([value.real, value.imag])
    for method in ("to_json", "_asdict", "tolist"):
        if hasattr(value, method):
            return strict_json(getattr(value, method)())
    if isinstance(value, Mapping):
        return {str(key): strict_json(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(strict_json, value))
    raise TypeError(f"a {type(value).__name__} has no JSON form")
