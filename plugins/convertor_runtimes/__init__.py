"""The runtimes that `--runtime` knows."""

from collections.abc import Callable
from functools import partial
from importlib import import_module, metadata

import convertor


def _version_of(*distributions: str) -> str | None:
    found = (each.version for name in distributions for each in metadata.distributions(name=name))
    return next(found, None)


def _opencv_version(major: str) -> str | None:
    """OpenCV comes in many distributions, so the module itself is asked."""
    try:
        version = str(import_module("cv2").__version__)
    except ImportError:
        return None
    return version if version.partition(".")[0] == major else None


@convertor.hookimpl
def register_runtimes(register: Callable[[convertor.Runtime], None]) -> None:
    register(
        convertor.Runtime(
            "onnxruntime",
            title="ONNX Runtime",
            runner="convertor_runtimes.runners:in_onnxruntime",
            version=partial(_version_of, "onnxruntime"),
        )
    )
    register(
        convertor.Runtime(
            "openvino",
            title="OpenVINO",
            runner="convertor_runtimes.runners:in_openvino",
            version=partial(_version_of, "openvino"),
        )
    )
    register(
        convertor.Runtime("tract", runner="convertor_runtimes.runners:in_tract", version=partial(_version_of, "tract"))
    )
    register(convertor.Runtime("opencv", title="OpenCV", variants=("opencv-4", "opencv-5")))
    for major in "45":
        register(
            convertor.Runtime(
                f"opencv-{major}",
                title="OpenCV",
                runner="convertor_runtimes.runners:in_opencv",
                version=partial(_opencv_version, major),
            )
        )
