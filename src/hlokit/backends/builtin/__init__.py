"""The builtin engine: plans a module, then runs it in NumPy and native code."""
