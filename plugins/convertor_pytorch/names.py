"""Turns the names in a model into Python identifiers. Only lower-case ASCII letters, digits and `_` get through."""

from __future__ import annotations

import builtins
import json
import keyword
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from convertor import ConvertorError
from convertor.ir import Dim, Graph, Node, UniqueNames, Value
from convertor_pytorch.helpers import HELPERS
from convertor_pytorch.program import Member, Path, Program, Statement, walk
from convertor_pytorch.syntax import captures, fits

_LONGEST_WORD = 28
_MOST_WORDS = 3
_KEYWORDS = {*keyword.kwlist, *keyword.softkwlist}
_MODULE_ATTRIBUTES = """add_module apply bfloat16 buffers call_super_init children compile cpu cuda double dump_patches
    eval extra_repr float forward get_buffer get_extra_state get_parameter get_submodule half ipu load_state_dict
    modules mtia named_buffers named_children named_modules named_parameters parameters register_backward_hook
    register_buffer register_forward_hook register_forward_pre_hook register_full_backward_hook
    register_full_backward_pre_hook register_load_state_dict_post_hook register_load_state_dict_pre_hook register_module
    register_parameter register_state_dict_post_hook register_state_dict_pre_hook requires_grad_ set_extra_state
    set_submodule share_memory state_dict to to_empty train training type xpu zero_grad"""
RESERVED_ATTRIBUTES = {*_KEYWORDS, *_MODULE_ATTRIBUTES.split()}
# A lone l looks like a 1.
RESERVED_VARIABLES = {
    *_KEYWORDS,
    *dir(builtins),
    *HELPERS,
    "itertools",
    "l",
    "load",
    "math",
    "nn",
    "save",
    "self",
    "torch",
}

_OPERATORS = """BatchNormalization Block Combine Constant Convolution Dropout ElementTimes Exp FutureValue Input Log
    Minus Parameter PastValue Placeholder Plus Pooling ReLU ReduceElements Reshape Select Sigmoid Slice Softmax Splice
    Tanh Times TransposeTimes"""
# The parts of a name that a toolkit made up.
_MADE_UP = re.compile(
    rf"""(?:{"|".join(_OPERATORS.split())})\d+ | [A-Z][A-Za-z]{{3,}}\d{{3,}} | .*_[Oo]utput_\d+ | onnx::.*
    | \w+Args\[\d+\] | arrayOfFunctions\[\d+\] | (?:val|unnamed|AutoName|v)_?\d+ | _(?:\[\d+\])? | model""",
    re.VERBOSE,
)
_USES = {
    "stabilizer": ["F.softplus(M, ...)", "torch.exp(M)"],
    "mean": ["V - M"],
    "bias": ["X + X"],
    "scale": ["X * X"],
    "start": ["M.expand(...)"],
}
_GROUP_WORDS = {"criteria": "loss", "evaluation": "metric", "labels": "labels"}
# What CNTK's layers call their parameters.
_LAYER_DEFAULTS = {("alpha",), ("b",), ("w",), ("stabilizer_param",)}


def identifier(text: str) -> str:
    """`text` in snake case. It may be empty, or begin with a digit."""
    text = unicodedata.normalize("NFKD", text[:200]).encode("ascii", "ignore").decode()
    words = re.findall(r"[A-Za-z0-9]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", text))
    return "_".join(words).lower()[:_LONGEST_WORD].rstrip("_")


def path_of(parts: Iterable[str]) -> Path:
    """The parts of a dotted name that say something. BrainScript's are full of local variables such as x and z."""
    words = [identifier(part) for part in parts if not _MADE_UP.fullmatch(part)]
    kept = [word for word in words if len(word) > 1 or word.isdigit()]
    return tuple(word for index, word in enumerate(kept) if word not in kept[index - 1 : index])


def value_path(name: str) -> Path:
    """A name with a slash or -SVD belongs to a step of a larger operation. One without letters is a serial number."""
    return () if "/" in name or "-SVD" in name or not re.search("[A-Za-z]", name) else path_of(name.split("."))


def input_path(name: str) -> Path:
    word = identifier(name)
    if _MADE_UP.fullmatch(name.removesuffix("_lengths")):
        return ("lengths",) if name.endswith("_lengths") else ()
    return (word,) if re.search("[a-z]", word) else ()


def output_name(name: str) -> str:
    return "" if _MADE_UP.fullmatch(name) or name.isdigit() else as_prose(name)


def port_word(graph: Graph, port: Value) -> str:
    """What to call an input or output that has no telling name."""
    return next((word for group, word in _GROUP_WORDS.items() if port in graph.groups.get(group, ())), "")


def size_name(size: Dim) -> str:
    return "?" if size is None or re.fullmatch(r".*_dim_\d+|unk__\d+", str(size)) else as_prose(str(size))


def weight_path(name: str) -> Path:
    """The last part counts even if it is one letter, such as W."""
    *scope, last = re.split("[./]", name)
    own = "" if _MADE_UP.fullmatch(last) or last.isdigit() else identifier(last)
    return (*path_of(scope), own) if own else path_of(scope)


def layer_path(node: Node, weights: list[str]) -> Path:
    """The prefix of its weights' names, or else the name of its block, its node or its result."""
    if path := next(filter(None, (path_of(re.split("[./]", name)[:-1]) for name in weights)), None):
        return path
    if scope := node.metadata.get("convertor.scope"):
        try:
            return path_of(map(str, json.loads(scope)))
        except (ValueError, TypeError):
            raise ConvertorError("its metadata 'convertor.scope' is not a JSON list") from None
    # CNTK's layers give their name to the last of product, bias and activation.
    paths, value = [value_path(node.output.name)], node.output
    while len(value.uses) == 1 and len(paths) < 3:
        ((reader, _),) = value.uses
        is_bias = reader.op == "Add" and len(paths) == 1 and node.op in ("MatMul", "Conv", "ConvTranspose")
        if not (is_bias or reader.op in ("Relu", "Sigmoid", "Tanh", "Softmax")):
            break
        value = reader.output
        paths.append(value_path(value.name))
    preferred = paths[1:2] + paths[:1] + paths[2:] if node.op == "MatMul" else paths
    return next(filter(None, preferred), ())


def common_prefix(paths: Iterable[Path]) -> Path:
    prefix = []
    for words in zip(*paths, strict=False):
        if len(set(words)) > 1:
            break
        prefix.append(words[0])
    return tuple(prefix)


def joined(path: Path, kind: str) -> str:
    name = "_".join(path[-_MOST_WORDS:])
    name = name if len(name) <= _LONGEST_WORD else path[-1]
    return kind + name if name[:1].isdigit() else name


def name_tensors_by_use(program: Program, body: list[Statement]) -> None:
    """Give each parameter and buffer a word for what it does, in case the model has no telling name for it."""
    for statement in walk(body):
        for name, member in ((name, program.members[name]) for name in statement.operands if name[0] == "m"):
            uses = (kind for kind, forms in _USES.items() for form in forms if name in captures(statement.value, form))
            if not member.is_layer and (kind := next(uses, None)):
                member.kind = kind if kind != "stabilizer" or member.tensors[""].size == 1 else "weight"
                is_one = member.kind == "scale" or (member.kind == "stabilizer" and fits(statement.value, "F.ANY(...)"))
                member.start = "torch.ones" if is_one else "" if member.kind == "weight" else "torch.zeros"
                member.path = member.path[:-1] if member.path[-1:] in _LAYER_DEFAULTS else member.path


def attribute_names(members: Sequence[Member], taken: Iterable[str] = (), *, in_block: bool = False) -> list[str]:
    """A name for each member of one class. The two SVD factors of a layer have its name, with `_v` and `_u`."""
    keys = [member.factor[0] or index for index, member in enumerate(members)]
    layers: dict[object, Member] = {}
    for key, member in zip(keys, members, strict=True):
        first = layers.setdefault(key, member)
        layers[key] = replace(first, path=member.path or first.path)
    names = dict(zip(layers, _layer_names(list(layers.values()), in_block=in_block), strict=True))
    unique = UniqueNames([*RESERVED_ATTRIBUTES, *taken])
    parts = ((names[key], member.factor[1]) for key, member in zip(keys, members, strict=True))
    return [unique.claim(f"{name}_{letter}" if letter else name) for name, letter in parts]


def _layer_names(members: Sequence[Member], *, in_block: bool) -> list[str]:
    """The names leave out the prefix that all of them share."""
    paths = [member.path for member in members if member.path]
    shared = len(common_prefix(paths if in_block else (path[:-1] for path in paths))) if len(paths) > 1 else 0
    wanted = [joined(member.path[shared:], member.kind) or member.kind for member in members]
    kinds: dict[str, set[str]] = {}
    for name, member in zip(wanted, members, strict=True):
        kinds.setdefault(name, set()).add(member.kind)
    wanted = [
        f"{name}_{member.kind}"
        if (len(kinds[name]) > 1 or name in RESERVED_ATTRIBUTES) and name != member.kind
        else name
        for name, member in zip(wanted, members, strict=True)
    ]
    return numbered(wanted)


def numbered(names: Sequence[str]) -> list[str]:
    """conv, fc, conv → conv1, fc, conv2."""
    totals, seen = Counter(names), Counter[str]()
    result = []
    for name in names:
        seen[name] += 1
        result.append(name if totals[name] == 1 else f"{name}{'_' * name[-1].isdigit()}{seen[name]}")
    return result


def as_prose(text: str) -> str:
    """Text that is safe inside a docstring."""
    return "".join(each if each.isprintable() and each not in '"\\' else "?" for each in text[:60])
