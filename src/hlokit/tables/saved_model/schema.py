"""The part of TensorFlow's protos that inlining reads. Other fields pass through unread.

The messages live in a private pool, so that TensorFlow's own can be in the same process.
"""

from __future__ import annotations

import functools
from typing import Any

# Each field's number and type; `*` marks a repeated one. Maps are declared as what they are on
# the wire, lists of entries, which keeps their order.
_MESSAGES = {
    "SavedModel": {"meta_graphs": (2, "*MetaGraph")},
    "MetaGraph": {
        "graph_def": (2, "Graph"),
        "collection_def": (4, "*CollectionEntry"),
        "signature_def": (5, "*SignatureEntry"),
        "asset_file_def": (6, "*AssetFile"),
        "object_graph_def": (7, "ObjectGraph"),
    },
    "CollectionEntry": {"key": (1, "string"), "value": (2, "Collection")},
    "Collection": {"node_list": (1, "NodeList"), "any_list": (5, "AnyList")},
    "NodeList": {"value": (1, "*string")},
    "AnyList": {"value": (1, "*Any")},
    "Any": {"value": (2, "bytes")},
    "SignatureEntry": {"key": (1, "string"), "value": (2, "Signature")},
    "Signature": {"inputs": (1, "*TensorInfoEntry"), "outputs": (2, "*TensorInfoEntry")},
    "TensorInfoEntry": {"key": (1, "string"), "value": (2, "TensorInfo")},
    "TensorInfo": {"name": (1, "string")},
    "AssetFile": {"tensor_info": (1, "TensorInfo"), "filename": (2, "bytes")},
    "Graph": {"node": (1, "*Node"), "library": (2, "Library")},
    "Library": {"function": (1, "*Function")},
    "Function": {"signature": (1, "OpDef"), "node_def": (3, "*Node"), "ret": (4, "*ReturnEntry")},
    "OpDef": {"name": (1, "string"), "input_arg": (2, "*Arg"), "output_arg": (3, "*Arg")},
    "Arg": {"name": (1, "string")},
    "ReturnEntry": {"key": (1, "string"), "value": (2, "string")},
    "Node": {
        "name": (1, "string"),
        "op": (2, "string"),
        "input": (3, "*string"),
        "device": (4, "string"),
        "attr": (5, "*AttrEntry"),
    },
    "AttrEntry": {"key": (1, "string"), "value": (2, "Attr")},
    "Attr": {
        "list": (1, "AttrList"),
        "s": (2, "bytes"),
        "i": (3, "int64"),
        "type": (6, "int32"),
        "tensor": (8, "Tensor"),
        "placeholder": (9, "string"),
        "func": (10, "Callee"),
    },
    "AttrList": {"func": (9, "*Callee")},
    "Callee": {"name": (1, "string")},
    "Tensor": {
        "dtype": (1, "int32"),
        "tensor_shape": (2, "Shape"),
        "tensor_content": (4, "bytes"),
        "string_val": (8, "*bytes"),
    },
    "Shape": {"dim": (2, "*Dimension")},
    "Dimension": {"size": (1, "int64")},
    "ObjectGraph": {"nodes": (1, "*Object"), "concrete_functions": (2, "*ConcreteEntry")},
    "Object": {
        "children": (1, "*Child"),
        "asset": (5, "Asset"),
        "function": (6, "SavedFunction"),
        "constant": (9, "Constant"),
    },
    "Child": {"node_id": (1, "int32"), "local_name": (2, "string")},
    "Asset": {"asset_file_def_index": (1, "int32")},
    "SavedFunction": {"concrete_functions": (1, "*string")},
    "Constant": {"operation": (1, "string")},
    "ConcreteEntry": {"key": (1, "string"), "value": (2, "Concrete")},
    "Concrete": {"bound_inputs": (2, "*int32")},
}


def parse(message: str, data: bytes) -> Any:
    """`data` as that message, or None where it is not one."""
    from google.protobuf import message_factory
    from google.protobuf.message import DecodeError

    descriptor = _pool().FindMessageTypeByName(message)
    try:
        return message_factory.GetMessageClass(descriptor).FromString(data)
    except DecodeError:
        return None


@functools.cache
def _pool() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool

    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="saved_model.proto", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, (number, spelled) in fields.items():
            field, kind = message.field.add(name=name, number=number), spelled.lstrip("*")
            if kind in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
            if spelled.startswith("*"):
                field.label = kinds.LABEL_REPEATED
            else:  # alone in a oneof, a field keeps its presence: an attribute may be 0
                field.label, field.oneof_index = kinds.LABEL_OPTIONAL, len(message.oneof_decl)
                message.oneof_decl.add(name=f"has_{name}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool
