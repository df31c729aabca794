"""ONNX Runtime Web under Node.js, which finds the npm package through NODE_PATH."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import weakref
from base64 import b64decode, b64encode
from pathlib import Path
from typing import Any


def version() -> str | None:
    folders = filter(None, os.environ.get("NODE_PATH", "").split(os.pathsep)) if shutil.which("node") else ()
    files = (Path(folder, "onnxruntime-web", "package.json") for folder in folders)
    return next((json.loads(file.read_bytes())["version"] for file in files if file.exists()), None)


class WebRunner:
    def __init__(self, path: Path) -> None:
        command = ["node", str(Path(__file__).with_name("web.cjs")), str(path)]
        self._node = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        weakref.finalize(self, self._node.communicate)  # Node.js ends with its input.

    def __call__(self, inputs: dict[str, Any]) -> list[Any]:
        import numpy as np

        assert self._node.stdin and self._node.stdout
        request = {
            name: {"type": array.dtype.name, "shape": array.shape, "data": b64encode(array.tobytes()).decode()}
            for name, array in inputs.items()
        }
        print(json.dumps(request), file=self._node.stdin, flush=True)
        answer = json.loads(self._node.stdout.readline() or '{"error": "Node.js ended without an answer"}')
        if "error" in answer:
            raise RuntimeError(answer["error"])
        return [
            np.frombuffer(b64decode(each["data"]), each["type"]).reshape(each["shape"]) for each in answer["outputs"]
        ]
