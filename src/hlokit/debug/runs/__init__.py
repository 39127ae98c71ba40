"""Replaying many modules, each with the checks of `hlo run`."""
