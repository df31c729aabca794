"""The fields of Caffe's messages that matter for a prediction, as protobuf classes.

A field is `name:type@number=default`, with `*` before the type if it is repeated. Forks gave one number to different
fields, so theirs have no number, and are known only in a prototxt. The type `-` marks a field that cannot change a
prediction: it is neither parsed nor refused.
"""

from __future__ import annotations

import re
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

FIRST_UNNUMBERED = 500_000_000

_ENUMS = {
    "Phase": "TRAIN=0 TEST=1",
    "Pool": "MAX=0 AVE=1 STOCHASTIC=2",
    "Rounding": "CEIL=0 FLOOR=1",
    "Region": "ACROSS_CHANNELS=0 WITHIN_CHANNEL=1",
    "Combination": "PROD=0 SUM=1 MAX=2",
    "Summary": "SUM=1 ASUM=2 SUMSQ=3 MEAN=4",
    "Coding": "CORNER=1 CENTER_SIZE=2 CORNER_SIZE=3",
    "Statistics": "LEARN=0 INFERENCE=1",
    "Fit": "WARP=1 FIT_SMALL_SIZE=2 FIT_LARGE_SIZE_AND_PAD=3",
    "V1Type": """NONE=0 ACCURACY=1 BNLL=2 CONCAT=3 CONVOLUTION=4 DATA=5 DROPOUT=6 EUCLIDEAN_LOSS=7 FLATTEN=8 HDF5_DATA=9
        HDF5_OUTPUT=10 IM2COL=11 IMAGE_DATA=12 INFOGAIN_LOSS=13 INNER_PRODUCT=14 LRN=15 MULTINOMIAL_LOGISTIC_LOSS=16
        POOLING=17 RELU=18 SIGMOID=19 SOFTMAX=20 SOFTMAX_LOSS=21 SPLIT=22 TANH=23 WINDOW_DATA=24 ELTWISE=25 POWER=26
        SIGMOID_CROSS_ENTROPY_LOSS=27 HINGE_LOSS=28 MEMORY_DATA=29 ARGMAX=30 THRESHOLD=31 DUMMY_DATA=32 SLICE=33 MVN=34
        ABSVAL=35 SILENCE=36 CONTRASTIVE_LOSS=37 EXP=38 DECONVOLUTION=39""",
}

_OLD_TRANSFORM = "scale:float@2=1 mean_file:bytes@3 crop_size:uint32@5"
_SIDES = "pad_h:uint32@9 pad_w:uint32@10"

# For each `*_param`: its number in a layer and in a V1 layer, and its fields.
_SETTINGS: dict[str, tuple[int | None, int | None, str]] = {
    "argmax": (103, 23, "out_max_val:bool@1 top_k:uint32@2=1 axis:int32@3"),
    "batch_norm": (
        139,
        None,
        """use_global_stats:bool@1 moving_average_fraction:float@2=0.999 eps:float@3=1e-5 engine:- filler:-
        bias_filler:- scale_filler:-""",
    ),
    "bias": (141, None, "axis:int32@1=1 num_axes:int32@2=1 filler:Filler@3"),
    "bn": (None, None, "bn_mode:Statistics scale_filler:- shift_filler:-"),
    "clip": (148, None, "min:float@1 max:float@2"),
    "concat": (104, 9, "concat_dim:uint32@1=1 axis:int32@2=1 engine:-"),
    "convolution": (
        106,
        10,
        f"""num_output:uint32@1 bias_term:bool@2=true pad:*uint32@3 kernel_size:*uint32@4 group:uint32@5=1
        stride:*uint32@6 weight_filler:Filler@7 bias_filler:Filler@8 {_SIDES} kernel_h:uint32@11 kernel_w:uint32@12
        stride_h:uint32@13 stride_w:uint32@14 engine:-@15 axis:int32@16=1 force_nd_im2col:-@17 dilation:*uint32@18
        cudnn_convolution_algo_seeker:- conv_algos_override:- conv_algorithm:- cudnn_math_override:-""",
    ),
    "crop": (144, None, "axis:int32@1=2 offset:*uint32@2"),
    "crop_center": (None, None, "crop_size:*uint32"),
    "data": (107, 11, f"batch_size:uint32@4 {_OLD_TRANSFORM}"),
    "detection_output": (
        204,
        None,
        """num_classes:uint32@1 share_location:bool@2=true background_label_id:int32@3 nms_param:Suppression@4
        save_output_param:-@5 code_type:Coding@6 keep_top_k:int32@7=-1 variance_encoded_in_target:bool@8
        confidence_threshold:float@9 visualize:-@10 visualize_threshold:-@11 save_file:-@12 clip:bool
        normalized_bbox:bool=true""",
    ),
    "dropout": (108, 12, "dropout_ratio:float@1=0.5 scale_train:bool=true engine:-"),
    "dummy_data": (
        109,
        26,
        "data_filler:*Filler@1 num:*uint32@2 channels:*uint32@3 height:*uint32@4 width:*uint32@5 shape:*Shape@6",
    ),
    "eltwise": (110, 24, "operation:Combination@1=SUM coeff:*float@2 stable_prod_grad:-@3 engine:-"),
    "elu": (140, None, "alpha:float@1=1"),
    "embed": (
        137,
        None,
        "num_output:uint32@1 input_dim:uint32@2 bias_term:bool@3=true weight_filler:-@4 bias_filler:-@5",
    ),
    "exp": (111, 41, "base:float@1=-1 scale:float@2=1 shift:float@3"),
    "flatten": (135, None, "axis:int32@1=1 end_axis:int32@2=-1"),
    "hdf5_data": (112, 13, "batch_size:uint32@2"),
    "image_data": (
        115,
        15,
        f"batch_size:uint32@4=1 new_height:uint32@9 new_width:uint32@10 is_color:bool@11=true {_OLD_TRANSFORM}",
    ),
    "inner_product": (
        117,
        17,
        """num_output:uint32@1 bias_term:bool@2=true weight_filler:Filler@3 bias_filler:Filler@4 axis:int32@5=1
        transpose:bool@6 engine:-""",
    ),
    "input": (143, None, "shape:*Shape@1"),
    "interp": (
        None,
        None,
        "height:int32 width:int32 zoom_factor:int32 shrink_factor:int32 pad_beg:int32 pad_end:int32",
    ),
    "log": (134, None, "base:float@1=-1 scale:float@2=1 shift:float@3"),
    "lrn": (
        118,
        18,
        "local_size:uint32@1=5 alpha:float@2=1 beta:float@3=0.75 norm_region:Region@4 k:float@5=1 engine:-@6",
    ),
    "memory_data": (119, 22, "batch_size:uint32@1 channels:uint32@2 height:uint32@3 width:uint32@4"),
    "mvn": (120, 34, "normalize_variance:bool@1=true across_channels:bool@2 eps:float@3=1e-9"),
    "norm": (
        206,
        None,
        "across_spatial:bool@1=true scale_filler:Filler@2 channel_shared:bool@3=true eps:float@4=1e-10",
    ),
    "parameter": (145, None, "shape:Shape@1 filler:-"),
    "permute": (202, None, "order:*uint32@1"),
    "pooling": (
        121,
        19,
        f"""pool:Pool@1 kernel_size:uint32@2 stride:uint32@3=1 pad:uint32@4 kernel_h:uint32@5 kernel_w:uint32@6
        stride_h:uint32@7 stride_w:uint32@8 {_SIDES} engine:-@11 global_pooling:bool@12 round_mode:Rounding
        ceil_mode:bool=true""",
    ),
    "power": (122, 21, "power:float@1=1 scale:float@2=1 shift:float@3"),
    "prelu": (131, None, "filler:Filler@1 channel_shared:bool@2"),
    "prior_box": (
        203,
        None,
        """min_size:*float@1 max_size:*float@2 aspect_ratio:*float@3 flip:bool@4=true clip:bool@5 variance:*float@6
        img_size:uint32@7 img_h:uint32@8 img_w:uint32@9 step:float@10 step_h:float@11 step_w:float@12
        offset:float@13=0.5 width:*float height:*float""",
    ),
    "recurrent": (
        146,
        None,
        "num_output:uint32@1 weight_filler:-@2 bias_filler:-@3 debug_info:-@4 expose_hidden:bool@5",
    ),
    "reduction": (136, None, "operation:Summary@1 axis:int32@2 coeff:float@3=1"),
    "relu": (123, 30, "negative_slope:float@1 engine:-@2"),
    "relu6": (None, None, "negative_slope:float n:float=6 engine:-"),
    "reshape": (133, None, "shape:Shape@1 axis:int32@2 num_axes:int32@3=-1"),
    "scale": (142, None, "axis:int32@1=1 num_axes:int32@2=1 filler:Filler@3 bias_term:bool@4 bias_filler:Filler@5"),
    "shuffle_channel": (None, None, "group:uint32=1"),
    "sigmoid": (124, 38, "engine:-@1"),
    "slice": (126, 31, "slice_dim:uint32@1=1 slice_point:*uint32@2 axis:int32@3=1"),
    "softmax": (125, 39, "engine:-@1 axis:int32@2=1"),
    "spp": (132, None, "pyramid_height:uint32@1 pool:Pool@2 engine:-@6"),
    "swish": (147, None, "beta:float@1=1"),
    "tanh": (127, 37, "engine:-@1"),
    "threshold": (128, 25, "threshold:float@1"),
    "tile": (138, None, "axis:int32@1=1 tiles:int32@2"),
    "transform": (
        100,
        36,
        """scale:float@1=1 mirror:-@2 crop_size:uint32@3 mean_file:bytes@4 mean_value:*float@5 force_color:bool@6
        force_gray:bool@7 resize_param:*Resize@8 noise_param:-@9 emit_constraint:-@10 distort_param:-@13
        expand_param:-@14""",
    ),
    "upsample": (
        None,
        None,
        "scale:float scale_h:uint32 scale_w:uint32 pad_out_h:bool pad_out_w:bool upsample_h:uint32 upsample_w:uint32",
    ),
    "window_data": (129, 20, f"batch_size:uint32@4 {_OLD_TRANSFORM}"),
}


def _setting_fields(column: int) -> str:
    return " ".join(f"{name}_param:{name}_param@{row[column] or ''}" for name, row in _SETTINGS.items())


_MESSAGES = {
    "Net": """name:bytes@1 layers:*V1Layer@2 input:*bytes@3 input_dim:*int32@4 state:State@6 input_shape:*Shape@8
        layer:*Layer@100""",
    "Layer": f"""name:bytes@1 type:bytes@2 bottom:*bytes@3 top:*bytes@4 loss_weight:*float@5 param:*Param@6
        blobs:*Blob@7 include:*Rule@8 exclude:*Rule@9 phase:-@10 propagate_down:-@11 loss_param:-@101
        accuracy_param:-@102 engine:- forward_type:- backward_type:- forward_math:- backward_math:-
        debug:- {_setting_fields(0)}""",
    "V1Layer": f"""layer:V0Layer@1 bottom:*bytes@2 top:*bytes@3 name:bytes@4 type:V1Type@5 blobs:*Blob@6
        blobs_lr:*float@7 weight_decay:-@8 include:*Rule@32 exclude:*Rule@33 loss_weight:*float@35 param:*bytes@1001
        blob_share_mode:-@1002 {_setting_fields(1)}""",
    "V0Layer": "name:bytes@1 blobs:*Blob@50",
    # The weights alone, so that no field of a fork is taken for one of ours.
    "Weights": "layers:*V1Weights@2 layer:*LayerWeights@100",
    "LayerWeights": "name:bytes@1 blobs:*Blob@7",
    "V1Weights": "layer:V0Layer@1 name:bytes@4 blobs:*Blob@6",
    # NVIDIA's fork and OpenCV store float16 as `raw_data`. `view` is ours, and stands for numbers left in the file.
    "Blob": """num:int32@1 channels:int32@2 height:int32@3 width:int32@4 data:*float@5 shape:Shape@7
        double_data:*double@8 raw_data_type:int32@10 raw_data:bytes@12 view:bytes""",
    "Shape": "dim:*int64@1",
    "State": "level:int32@2 stage:*bytes@3",
    "Rule": "phase:Phase@1 min_level:int32@2 max_level:int32@3 stage:*bytes@4 not_stage:*bytes@5",
    "Param": "name:bytes@1 share_mode:-@2 lr_mult:float@3=1 decay_mult:-@4",
    "Filler": "type:bytes@1=constant value:float@2",
    "Suppression": "nms_threshold:float@1=0.3 top_k:int32@2=-1 eta:float@3=1",
    "Resize": "prob:-@1 resize_mode:Fit@2 height:uint32@3 width:uint32@4 interp_mode:-@7",
    **{f"{name}_param": fields for name, (_, _, fields) in _SETTINGS.items()},
}
_FIELD = re.compile(r"(\w+):(\*?)([\w-]+)(?:@(\d*))?(?:=(\S+))?")
# Unknown fields do not count inside these.
LENIENT = ("Blob", "Filler", "Param")


def message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(name))


@cache
def harmless_fields(message: str) -> set[str]:
    """Their names, and their numbers as text."""
    rows = _FIELD.findall(_MESSAGES[message])
    return {key for name, _, kind, number, _ in rows if kind == "-" for key in (name, number)}


def enum_name(message: Any, field: str) -> str:
    return str(message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number[getattr(message, field)].name)


@cache
def _pool() -> Any:
    file, kinds = descriptor_pb2.FileDescriptorProto(name="caffe"), descriptor_pb2.FieldDescriptorProto
    for name, values in _ENUMS.items():
        # Each in a message of its own, since two of them have a MAX.
        enum = file.message_type.add(name=name).enum_type.add(name="Value")
        for label, number in re.findall(r"(\w+)=(\d+)", values):
            enum.value.add(name=label, number=int(number))
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for index, (label, repeated, kind, number, default) in enumerate(_FIELD.findall(fields)):
            if kind == "-":
                continue
            field = message.field.add(name=label, number=int(number or FIRST_UNNUMBERED + index))
            field.label = kinds.LABEL_REPEATED if repeated else kinds.LABEL_OPTIONAL
            if kind in _ENUMS:
                field.type, field.type_name = kinds.TYPE_ENUM, f".{kind}.Value"
            elif kind in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
            if default:
                field.default_value = default
    pool: Any = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool
