"""The intermediate representation: one structure for every dialect and format."""

from convertor.ir.graph import GROUPS, Alias, AttributeRef, Graph, Node, Value
from convertor.ir.model import Function, Model
from convertor.ir.names import UniqueNames, named_parameters
from convertor.ir.patterns import Match, OneOf, Op, match
from convertor.ir.pieces import Piece, pieces_metadata
from convertor.ir.problems import Problem, SubgraphError, refusal
from convertor.ir.rewriting import GraphBuilder, replace_node, rewrite
from convertor.ir.rules import Rule, Rules
from convertor.ir.safetensors import read_safetensors, write_safetensors
from convertor.ir.tensor import SparseTensor, Tensor
from convertor.ir.translation import Translation, translate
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
from convertor.ir.walk import components, downstream, prune, reads, sorted_nodes, upstream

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
    "GraphBuilder",
    "MapType",
    "Match",
    "Model",
    "Node",
    "OneOf",
    "Op",
    "OpaqueType",
    "OptionalType",
    "Piece",
    "Problem",
    "Rule",
    "Rules",
    "SequenceType",
    "Shape",
    "SparseTensor",
    "SubgraphError",
    "Tensor",
    "TensorType",
    "Translation",
    "Type",
    "UniqueNames",
    "Value",
    "components",
    "downstream",
    "match",
    "named_parameters",
    "pieces_metadata",
    "prune",
    "read_safetensors",
    "reads",
    "refusal",
    "replace_node",
    "rewrite",
    "sorted_nodes",
    "translate",
    "upstream",
    "write_safetensors",
]
