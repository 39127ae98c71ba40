"""The native tier: regions of a module, compiled through LLVM.

`partition` finds the regions, `lowering` turns one into a `graph`, `fusion` groups that into
kernels, `blocks` and `kernels` write LLVM's text for them, and `runtime` compiles it. Until
`payoff` says that compiling is worth it, nothing else here is imported.
"""
