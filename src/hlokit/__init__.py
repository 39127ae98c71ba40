"""Parse, print, verify, replay, edit and debug XLA's HLO."""
