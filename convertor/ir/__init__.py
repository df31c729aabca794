"""The intermediate representation: one structure for every dialect and format."""

from convertor.ir.graph import GROUPS, Alias, AttributeRef, Graph, Node, Value
from convertor.ir.model import Function, Model
from convertor.ir.names import UniqueNames
from convertor.ir.parameters import named_parameters
from convertor.ir.pieces import Piece, pieces_metadata
from convertor.ir.tensor import SparseTensor, Tensor
from convertor.ir.types import (
    DEFAULT_SEQUENCE_AXIS,
    Array,
    Dim,
    DType,
    MapType,
    OpaqueType,
    OptionalType,
    SequenceType,
    Shape,
    TensorType,
    Type,
)
from convertor.ir.walk import components, prune, sorted_nodes, upstream

__all__ = [
    "DEFAULT_SEQUENCE_AXIS",
    "GROUPS",
    "Alias",
    "Array",
    "AttributeRef",
    "DType",
    "Dim",
    "Function",
    "Graph",
    "MapType",
    "Model",
    "Node",
    "OpaqueType",
    "OptionalType",
    "Piece",
    "SequenceType",
    "Shape",
    "SparseTensor",
    "Tensor",
    "TensorType",
    "Type",
    "UniqueNames",
    "Value",
    "components",
    "named_parameters",
    "pieces_metadata",
    "prune",
    "sorted_nodes",
    "upstream",
]
