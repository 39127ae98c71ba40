"""The parts of the search for a NaN, whose entry is `hlokit.debug.nonfinite`."""
