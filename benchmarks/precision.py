"""What `--dtype float16 --keep-io-types` costs, on ONNX Runtime's CPU provider.

python benchmarks/precision.py minilm        # needs huggingface_hub and tokenizers<1
python benchmarks/precision.py cases FOLDER  # recorded cases, as README.md describes them
"""

from __future__ import annotations

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import convertor

MINILM = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "Yes.",
    "The ferry leaves at noon.",
    "Where did I put the keys to the garden shed?",
    "Add 250 g of flour, two eggs and a pinch of salt.",
    "A model that nobody can run any more is still worth keeping.",
    "Der Zug nach Hamburg hat heute zwanzig Minuten Verspätung.",
    "def mean(xs): return sum(xs) / len(xs)",
    "The river rose through the night, and by morning the lower fields were under water. " * 6,
]
BOUND = 0.02


def open_session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def cosine(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    a, b = a.astype(np.float64), b.astype(np.float64)
    return (a * b).sum(-1) / (np.linalg.norm(a, axis=-1) * np.linalg.norm(b, axis=-1))


def measure_minilm(target: Path) -> None:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    source = Path(hf_hub_download(MINILM, "onnx/model.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.enable_padding()
    convertor.convert(source, target, dtype="float16", keep_io_types=True)
    before, after = source.stat().st_size, target.stat().st_size
    print(f"size: {before:,} -> {after:,} bytes ({after / before:.1%})")
    sessions = [open_session(source), open_session(target)]
    for label, batches in [("alone", [[each] for each in SENTENCES]), ("in one padded batch", [SENTENCES])]:
        tokens, sentences = [], []
        for batch in batches:
            encoded = tokenizer.encode_batch(batch)
            fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
            feed = {name: np.array([getattr(each, key) for each in encoded], np.int64) for name, key in fields.items()}
            mask = feed["attention_mask"].astype(bool)
            wide, narrow = (session.run(None, feed)[0] for session in sessions)
            tokens += list(cosine(wide, narrow)[mask])
            sentences += list(cosine(*((each * mask[..., None]).sum(1) for each in (wide, narrow))))
        print(f"lowest cosine similarity {label}: {np.min(sentences):.7f} (sentences), {np.min(tokens):.7f} (tokens)")


def position_of(item: dict[str, Any], declared: list[Any], default: int) -> int:
    """An input or output goes by its name, or else by its uid. One that has neither comes in order."""
    names = [each.name for each in declared]
    spellings = (item["uid"], item["uid"].removesuffix("_Output_0"), item["name"])
    return next((names.index(each) for each in spellings if each in names), default)


def case_error(folder: Path, target: Path) -> float:
    """The largest error, relative to the largest magnitude in its output. NaN if a result has one."""
    case, data = json.loads((folder / "case.json").read_text(encoding="utf-8")), np.load(folder / "data.npz")
    convertor.convert(folder / case["model"], target, outputs=case["select"], dtype="float16", keep_io_types=True)
    session, errors = open_session(target), []
    inputs, outputs = session.get_inputs(), session.get_outputs()
    for run in range(min(case["runs"], 2)):
        feed = {}
        for index, item in enumerate(case["inputs"]):
            port, array = inputs[position_of(item, inputs, index)], data[f"{run}.in{index}"]
            leading = item["batch"] + item["sequence"]
            if len(port.shape) != array.ndim:  # Axes of size 1 may differ.
                array = array.reshape(*array.shape[:leading], *port.shape[leading:])
            feed[port.name] = array.astype(np.float64 if port.type == "tensor(double)" else np.float32)
        results = session.run(None, feed)
        for index, item in enumerate(case["outputs"]):
            expected = data[f"{run}.out{index}"].astype(np.float64)
            actual = results[position_of(item, outputs, index)].reshape(expected.shape)
            if (lengths := data.get(f"{run}.out{index}.lengths")) is not None:
                live = np.arange(expected.shape[1]) < lengths[:, None]
                actual, expected = actual[live], expected[live]
            errors.append(np.abs(actual - expected).max() / np.abs(expected).max(initial=1e-3))
    return float(np.max(errors))


def measure_cases(folder: Path, target: Path) -> None:
    errors = []
    for path in sorted(folder.rglob("case.json")):
        errors.append(case_error(path.parent, target))
        print(f"{errors[-1]:8.1e}  {path.parent.name}")
    within, broken = sum(error <= BOUND for error in errors), np.isnan(errors).sum()
    print(f"{within} of {len(errors)} within {BOUND:.0%}, {broken} with NaN")
    print(f"median error {np.median(errors):.2%}, largest {np.max(errors):.2%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("minilm")
    commands.add_parser("cases").add_argument("folder", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        target = Path(scratch, "model.onnx")
        if arguments.command == "minilm":
            measure_minilm(target)
        else:
            measure_cases(arguments.folder, target)


if __name__ == "__main__":
    main()
