"""Which nodes of a MetaGraphDef a loader or a caller can run."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

Name = tuple[str | None, str]  # the function that holds a node, if any, and the node's own name

_INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")


def nodes_run(meta_graph: Any) -> set[Name]:
    """What the init op, a signature or a function of the object graph needs.

    For a TF1 model with no init op, `tf.saved_model.load` makes one up. A session's does not.
    """
    graph = {node.name: node for node in meta_graph.graph_def.node}
    library = {each.signature.name: each for each in meta_graph.graph_def.library.function}
    # The init op of newer models is a signature too.
    tensors = [e.value.name for each in meta_graph.signature_def for e in each.value.outputs]
    for collection in meta_graph.collection_def:
        if collection.key in _INIT_COLLECTIONS:
            tensors += collection.value.node_list.value

    run: set[Name] = set()
    functions = [each.key for each in meta_graph.object_graph_def.concrete_functions]
    while tensors:
        name = tensors.pop().removeprefix("^").partition(":")[0]
        if name in graph and (None, name) not in run:
            run.add((None, name))
            tensors += graph[name].input
            functions += _callees(graph[name])
    while functions:
        if (function := library.pop(functions.pop(), None)) is not None:
            for node in function.node_def:
                run.add((function.signature.name, node.name))
                functions += _callees(node)
    return run


def _callees(node: Any) -> Iterator[str]:
    yield node.op
    for attr in node.attr:
        yield from (each.name for each in (attr.value.func, *attr.value.list.func))
