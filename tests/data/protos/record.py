"""Writes versions.hlo as the installed jaxlib's proto, with the text that it prints beside it."""

from pathlib import Path

import jaxlib.version

try:
    from jaxlib import _hlo as xla
except ImportError:
    from jaxlib import xla_extension as xla

here = Path(__file__).parent
module = xla.hlo_module_from_text((here / "versions.hlo").read_text())
stem = f"jaxlib-{jaxlib.version.__version__}"
(here / f"{stem}.pb").write_bytes(module.as_serialized_hlo_module_proto())
(here / f"{stem}.txt").write_text(module.to_string())
