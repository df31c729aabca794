"""What each runtime lacks or gets wrong."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from importlib import import_module, metadata

from convertor import Runtime

_WITHOUT_FLOAT64 = ("float32", "float16")


def _version_of(*distributions: str) -> str | None:
    found = (each.version for name in distributions for each in metadata.distributions(name=name))
    return next(found, None)


def _module_version(name: str, major: str = "") -> str | None:
    """For a module that comes in many distributions."""
    try:
        version = str(import_module(name).__version__)
    except ImportError:
        return None
    return version if version.startswith(major) else None


def _web_version() -> str | None:
    from convertor_runtimes import web  # Every export reads this table.

    return web.version()


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.split())


def _extra(name: str) -> str:
    return f'pip install "model-convertor[{name}]"'


_ONNX_RUNTIME = Runtime(
    "onnxruntime",
    title="ONNX Runtime",
    description="the plain export, without allowances for other runtimes",
    runner="convertor_runtimes.runners:in_onnxruntime",
    version=partial(_version_of, "onnxruntime", "onnxruntime-gpu", "onnxruntime-directml", "onnxruntime-openvino"),
    install=_extra("verify"),
)
_WEB = Runtime(
    "onnxruntime-web",
    title="ONNX Runtime Web",
    description="in a browser or Node.js",
    opset=21,
    runner="convertor_runtimes.web:WebRunner",
    version=_web_version,
    install="npm install onnxruntime-web, and set NODE_PATH to the absolute path of node_modules",
)
_OPENVINO = Runtime(
    "openvino",
    title="OpenVINO",
    description="Intel's runtime",
    opset=21,
    lacks=_names("scan-captures 4d-conv"),
    miscomputes=_names(
        "backward-lengths lengths peepholes rare-activations cell-options idle-scan leading-step output-shape"
    ),
    dtypes=_WITHOUT_FLOAT64,
    runner="convertor_runtimes.runners:in_openvino",
    version=partial(_version_of, "openvino"),
    install=_extra("openvino"),
    note="on newer processors OpenVINO computes in bfloat16, up to 3% off; for float32, as in --verify, "
    'call compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})',
    is_common=True,
)
_OPENCV_4 = Runtime(
    "opencv-4",
    title="OpenCV 4",
    description="its dnn module; sequences need fixed sizes",
    lowest_opset=9,
    opset=21,
    lacks=_names(
        """free-cell lengths activations RNN Scan Loop If uneven-deconv 3d-deconv 4d-conv pool-indices MaxUnpool
        MaxRoiPool And Or Xor mixed-concat Hardmax GatherND pad-modes reversed-slice Shape Size computed-pads
        computed-slice uint8-input EyeLike ReverseSequence NonZero OneHot stored-choice computed-size
        DynamicQuantizeLinear"""
    ),
    miscomputes=_names(
        """peepholes cell-options early-reset same-lower dilated-deconv dilated-pool output-shape 1d-padding include-pad
        three-axis-reduction large-softplus ReduceLogSumExp old-softmax LogSoftmax truncating-cast prelu-slopes
        single-reduction QuantizeLinear"""
    ),
    dtypes=_WITHOUT_FLOAT64,
    runner="convertor_runtimes.runners:in_opencv",
    version=partial(_module_version, "cv2", "4."),
    install='pip install "opencv-python-headless<5"',
    is_common=True,
)
_OPENCV_5 = Runtime(
    "opencv-5",
    title="OpenCV 5",
    description="its dnn module",
    lowest_opset=9,
    opset=21,
    lacks=_names("activations ReverseSequence MaxRoiPool 4d-conv long-scatter QuantizeLinear"),
    miscomputes=_names("backward-lengths lengths cell-options large-softplus LogSoftmax negative-asinh"),
    dtypes=_WITHOUT_FLOAT64,
    runner="convertor_runtimes.runners:in_opencv",
    version=partial(_module_version, "cv2", "5."),
    install='pip install "opencv-python-headless>=5"',
    is_common=True,
)
_OPENCV = replace(
    _OPENCV_4,
    name="opencv",
    title="OpenCV",
    description="the installed one of these two, or else what both accept",
    lacks=(*_OPENCV_4.lacks, *_OPENCV_5.lacks),
    miscomputes=(*_OPENCV_4.miscomputes, *_OPENCV_5.miscomputes),
    version=partial(_module_version, "cv2"),
    install=_extra("opencv"),
    variants=("opencv-4", "opencv-5"),
    is_common=False,
)
_TRACT = Runtime(
    "tract",
    description="Sonos' runtime, in Rust",
    lowest_opset=9,
    opset=18,
    lacks=_names(
        """lengths bidirectional-lstm implicit-state Loop idle-scan shared-step int64-scan reversed-slice computed-size
        free-flatten ReverseSequence MaxUnpool MaxRoiPool"""
    ),
    miscomputes=_names("reversed-cell activations cell-options large-softplus ReduceLogSumExp LogSoftmax"),
    runner="convertor_runtimes.runners:in_tract",
    version=partial(_version_of, "tract"),
    install=_extra("tract"),
    is_common=True,
)
_WINDOWS_ML = [
    Runtime(f"winml-{release}", title=f"Windows ML {release}", description=f"in Windows 10 {release}", opset=opset)
    for release, opset in ((1809, 7), (1903, 8), (2004, 9))
]
_BARRACUDA = Runtime(
    "barracuda",
    title="Barracuda",
    description="Unity's runtime; sequences need fixed sizes",
    lowest_opset=9,
    opset=9,
    # Those of Barracuda 3.0, less LSTM, which works only for ML-Agents, and Shape, which needs fixed sizes.
    operators=_names(
        """Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization Cast Ceil Clip
        Concat Constant ConstantOfShape Conv ConvTranspose Cos Cosh DepthToSpace Div Dropout Elu Equal Erf Exp Expand
        Flatten Floor Gather Gemm GlobalAveragePool GlobalMaxPool Greater HardSigmoid Identity InstanceNormalization
        LeakyRelu Less LessOrEqual Log LogSoftmax LRN MatMul Max MaxPool Mean Min Mul Multinomial Neg NonMaxSuppression
        NonZero Not OneHot Or Pad Pow PRelu RandomNormal RandomNormalLike RandomUniform RandomUniformLike Range
        Reciprocal ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Relu Reshape Resize Round Selu Sigmoid Sign Sin
        Sinh Slice Softmax Softplus SpaceToDepth Split Sqrt Squeeze Sub Sum Tan Tanh Tile TopK Transpose Unsqueeze
        Upsample Where Xor"""
    ),
    lacks=_names("3d-deconv 3d-pool 4d-conv pool-indices"),
    miscomputes=_names(
        "dilated-deconv dilated-pool output-shape grouped-deconv include-pad large-softplus old-softmax truncating-cast"
    ),
    dtypes=_WITHOUT_FLOAT64,
    is_common=True,
)
RUNTIMES = (_ONNX_RUNTIME, _WEB, _OPENVINO, _OPENCV, _OPENCV_4, _OPENCV_5, _TRACT, *_WINDOWS_ML, _BARRACUDA)
