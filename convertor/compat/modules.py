"""Builds the package `cntk` in memory: which of our names each of its modules has."""

from __future__ import annotations

from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from convertor.compat import (
    axes,
    cloning,
    devices,
    evaluator,
    files,
    functions,
    layers,
    reports,
    search,
    signatures,
    values,
    variables,
)
from convertor.compat.errors import lacking, missing_attribute
from convertor.compat.initializers import RandomInitializer
from convertor.compat.io import arrays, deserializers, sources
from convertor.compat.lacking import LACKING
from convertor.compat.ops import elementwise, linear, reductions, sequence, shapes

_LOSSES = "binary_cross_entropy cosine_distance cross_entropy_with_softmax squared_error"
_INITIALIZERS = "glorot_normal glorot_uniform he_normal he_uniform normal truncated_normal uniform xavier"
_NAMES: list[tuple[str, ModuleType, str]] = [
    ("axis", axes, "Axis"),
    ("core", values, "NDArrayView Value asarray asvalue"),
    ("default_options", layers, "default_options"),
    ("device", devices, "DeviceDescriptor DeviceKind all_devices cpu get_gpu_properties gpu set_excluded_devices"),
    ("device", devices, "try_set_default_device use_default_device"),
    ("eval.evaluator", evaluator, "Evaluator"),
    ("io", arrays, "MinibatchSourceFromData"),
    ("io", deserializers, "Base64ImageDeserializer CBFDeserializer CTFDeserializer HTKFeatureDeserializer"),
    ("io", deserializers, "HTKMLFDeserializer ImageDeserializer StreamDef StreamDefs StreamInformation"),
    ("io", sources, "DEFAULT_RANDOMIZATION_WINDOW DEFAULT_RANDOMIZATION_WINDOW_IN_CHUNKS FULL_DATA_SWEEP"),
    ("io", sources, "INFINITELY_REPEAT MinibatchSource"),
    ("io", values, "MinibatchData Value"),
    ("io.transforms", deserializers, "color crop mean scale"),
    ("io", reports, "TraceLevel"),
    ("layers.blocks", layers, "identity"),
    ("layers.higher_order_layers", layers, "For Sequential"),
    ("layers.layers", layers, "Activation AveragePooling Convolution2D Dense Dropout Embedding GlobalAveragePooling"),
    ("layers.layers", layers, "GlobalMaxPooling Label MaxPooling"),
    ("layers.typing", signatures, "ParameterTensor Sequence SequenceOver Signature SparseTensor Tensor tensor"),
    ("logging", reports, "TraceLevel"),
    ("logging.graph", search, "depth_first_search find_all_with_name find_by_name find_by_uid get_node_outputs"),
    ("logging.graph", reports, "plot"),
    ("logging.progress_print", evaluator, "ProgressPrinter"),
    ("logging.progress_print", reports, "log_number_of_parameters"),
    ("losses", reductions, _LOSSES),
    ("metrics", reductions, "classification_error"),
    ("ops", axes, "Axis FreeDimension InferredDimension"),
    ("ops", elementwise, "abs acos asin asinh atan atanh cast ceil clip cos cosh dropout element_and element_divide"),
    ("ops", elementwise, "element_max element_min element_not element_or element_select element_times element_xor"),
    ("ops", elementwise, "elu equal exp floor greater greater_equal hard_sigmoid image_scaler leaky_relu less"),
    ("ops", elementwise, "less_equal log log_add_exp mean minus negate not_equal ones_like param_relu plus pow"),
    ("ops", elementwise, "per_dim_mean_variance_normalize reciprocal relu round selu sigmoid sin sinh softplus"),
    ("ops", elementwise, "softsign sqrt square stop_gradient sum tan tanh zeros_like"),
    ("ops", functions, "alias as_block as_composite combine"),
    ("ops", linear, "AVG_POOLING MAX_POOLING convolution pooling roipooling times times_transpose"),
    ("ops", reductions, "argmax argmin hardmax log_softmax reduce_l1 reduce_l2 reduce_log_sum_exp reduce_max"),
    ("ops", reductions, "reduce_mean reduce_min reduce_prod reduce_sum reduce_sum_square softmax top_k"),
    ("ops", sequence, "reconcile_dynamic_axes to_sequence to_sequence_like"),
    ("ops", shapes, "CONSTANT_PAD REFLECT_PAD SYMMETRIC_PAD expand_dims flatten gather one_hot pad reshape slice"),
    ("ops", shapes, "splice squeeze swapaxes to_batch transpose unpack_batch"),
    ("ops", sources, "INFINITELY_REPEAT"),
    ("ops", variables, "input_variable placeholder"),
    ("ops.functions", cloning, "CloneMethod"),
    ("ops.functions", files, "ModelFormat load_model"),
    ("ops.functions", functions, "Function"),
    ("ops.sequence", sequence, "broadcast_as delay first future_value gather input input_variable is_first is_last"),
    ("ops.sequence", sequence, "last past_value reduce_max reduce_sum slice softmax unpack where"),
    ("variables", variables, "Constant Parameter Record Variable"),
]
# Each module, after those whose names it has too, as if by `import *`.
_INCLUDES = {
    "debugging": "debugging.profiler",
    "debugging.debug": "debugging",
    "eval": "eval.evaluator",
    "internal.sanitize": "internal",
    "layers.models": "layers.models.attention",
    "layers.blocks": "default_options variables",
    "layers": """layers.blocks layers.higher_order_layers layers.layers layers.models layers.sequence layers.typing
        default_options""",
    "logging": "logging.graph logging.progress_print",
    "misc": "misc.converter misc.optimized_rnnstack_converter",
    "ops": "ops.functions variables",
    "train": "train.distributed train.trainer train.training_session",
    "cntk_py": "axis core device ops.functions variables",
    "": "axis core default_options device eval initializer learners losses metrics ops train variables",
}
# What a module imported for its own use. Programs that say `import *` rely on these too.
_BORROWED = {
    "core": "DeviceKind cpu use_default_device",
    "io": "Record np use_default_device",
    "layers": """Axis Function InferredDimension alias combine convolution dropout glorot_uniform np placeholder
        pooling reduce_mean reshape sigmoid slice softplus splice sqrt tanh times""",
    "logging": "Variable cpu",
    "ops": "np use_default_device",
    "ops.functions": "Record Value Variable cpu",
    "variables": "NDArrayView",
}
_SETTINGS = {
    "cntk_py": "always_allow_setting_default_device force_deterministic_algorithms set_fixed_random_seed"
    " set_max_num_cputhreads set_computation_network_trace_level",
    "debugging": "force_deterministic set_checked_mode set_computation_network_trace_level set_node_timing",
    "logging": "set_trace_level",
    "tests.test_utils": "set_device_from_pytest_env",
}


def _ignore(*settings: Any, **named: Any) -> None:
    """For the settings of CNTK's engine, none of which changes a result here."""


def _members() -> dict[str, dict[str, Any]]:
    members: dict[str, dict[str, Any]] = {}
    for path, names in LACKING.items():
        members[path] = {name: lacking(name) for name in names.split()}
    for path, module, names in _NAMES:
        members.setdefault(path, {}).update({name: getattr(module, name) for name in names.split()})
    for path, names in _SETTINGS.items():
        members.setdefault(path, {}).update(dict.fromkeys(names.split(), _ignore))
    members["initializer"] |= dict.fromkeys(_INITIALIZERS.split(), RandomInitializer)
    members["ops"] |= {"constant": variables.Constant, "parameter": variables.Parameter}
    members["ops"]["input"] = variables.input_variable
    members["logging"]["get_trace_level"] = lambda: reports.TraceLevel.Warning
    # A cuDNN stack runs here as it is.
    members["misc.optimized_rnnstack_converter"] = {"convert_optimized_rnnstack": lambda model: model}
    for path, included in _INCLUDES.items():
        inherited = {name: member for each in included.split() for name, member in members[each].items()}
        members[path] = inherited | members.get(path, {})
    members[""] |= {"__version__": "2.7", "np": np, "MinibatchData": values.MinibatchData}
    for path, names in _BORROWED.items():
        members[path] |= {name: members[""][name] for name in names.split()}
    members["cntk_py"] |= {f"DeviceKind_{kind.name}": kind.value for kind in devices.DeviceKind}
    for path in ("", "cntk_py", "ops"):
        members[path] |= {"PoolingType_Max": linear.MAX_POOLING, "PoolingType_Average": linear.AVG_POOLING}
    return members


def _missing(module: str, name: str) -> NoReturn:
    raise missing_attribute(f"module {module!r}", name)


def package() -> dict[str, ModuleType]:
    """`cntk` and its modules, by their full names."""
    modules: dict[str, ModuleType] = {}
    for path, members in sorted(_members().items()):
        name = f"cntk.{path}".rstrip(".")
        module = modules[name] = ModuleType(name)
        spec = ModuleSpec(name, None, origin="convertor.compat", is_package=True)
        vars(module).update(members, __spec__=spec, __path__=[], __file__=__file__, __getattr__=partial(_missing, name))
        parent, _, child = name.rpartition(".")
        if parent:
            vars(modules[parent]).setdefault(child, module)  # `cntk.default_options` is the function.
    vars(modules["cntk"]).update({name: modules[f"cntk.ops.{name}"] for name in ("functions", "sequence")})
    vars(modules["cntk"]).update({name: modules[f"cntk.train.{name}"] for name in ("distributed", "trainer")})
    return modules | {"_cntk_py": modules["cntk.cntk_py"]}
