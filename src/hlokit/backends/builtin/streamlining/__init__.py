"""The engine's own copy of a module that has large arrays, rearranged to need less memory traffic.

`flattening` opens calls and merges repeated work, and `hoisting` takes it out of loops. `grouping`
finds runs of instructions that can go a tile at a time, by what `separable` knows of each op, and
`outlining` makes each run one instruction, for `kernels.tiles` and `native.tiles`.
"""
