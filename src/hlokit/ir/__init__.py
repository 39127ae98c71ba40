"""The in-memory form of HLO. It knows no format and no particular op."""
