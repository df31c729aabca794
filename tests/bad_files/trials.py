"""One trial: a damaged model goes through `inspect` and to every writer. Its name seeds all its choices."""

import json
import random
import shutil
import warnings
from collections import Counter

import convertor
from bad_files import byte_damage, graph_damage
from bad_files.originals import companion
from convertor.conversion.summary import describe

LARGEST_OUTPUT = 256 << 20
_FORMATS = ["cntk-v1"] * 5 + ["cntk-v2"] * 5 + ["onnx"] * 6 + ["dot"] * 2 + ["dbn", "safetensors"]
_FORMATS += ["caffe", "prototxt"] * 2
_ENDINGS = ("onnx", "dnn", "dbn", "dot")


class Trial:
    def __init__(self, name, originals, folder):
        self.rng, self.folder = random.Random(name), folder
        self.format = self.rng.choice(_FORMATS)
        self.original = self.rng.choice(originals[self.format])
        self.outcomes = Counter()

    def run(self):
        """Raises unless every step ends in a modest result or a ConvertorError."""
        with warnings.catch_warnings(action="error"):
            if self.format in ("cntk-v1", "cntk-v2", "onnx") and self.rng.random() < 0.5:
                self._damaged_graph()
            else:
                self._damaged_file()

    def _damaged_file(self):
        damage = self.rng.choice(byte_damage.BLIND if self.rng.random() < 0.2 else byte_damage.KNOWING[self.format])
        path = self.folder / f"damaged{self.original.suffix}"
        path.write_bytes(damage(self.original.read_bytes(), self.rng))
        if self.format == "prototxt":
            shutil.copy(companion(self.original), companion(path))
        elif self.format == "caffe":  # Without a prototxt, its own layers are used.
            path.with_suffix(".prototxt").unlink(missing_ok=True)
        try:
            model = convertor.load(path)
        except convertor.ConvertorError as error:
            assert "\n" not in error.message, error.message
            self.outcomes["unreadable"] += 1
            return
        source, weights = path, companion(self.original)
        if self.format == "safetensors":
            source, weights = weights, path
        self._everywhere(model, lambda target, **options: convertor.convert(source, target, weights=weights, **options))

    def _damaged_graph(self):
        model = convertor.load(self.original)
        for _ in range(self.rng.choice([1, 1, 2])):
            self.rng.choice(graph_damage.DAMAGES)(model, self.rng)
        self._everywhere(model, lambda target, **options: convertor.save(model, target, **options))

    def _everywhere(self, model, write):
        self._attempt(lambda: json.dumps(describe(model, nodes=True)))
        for ending in _ENDINGS:
            target = self.folder / f"result.{ending}"
            ragged = ending == "onnx" and model.dialect == "cntk" and self.rng.random() < 0.3
            if self._attempt(write, target, ragged=ragged):
                assert target.stat().st_size < LARGEST_OUTPUT, f"a huge {ending} file"

    def _attempt(self, step, *arguments, **options):
        try:
            step(*arguments, **options)
        except convertor.ConvertorError as error:
            if isinstance(error.__cause__, MemoryError | OSError):
                raise
            self.outcomes["refusals"] += 1
            return False
        self.outcomes["results"] += 1
        return True
