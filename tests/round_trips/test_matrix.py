"""Every source format to every target format and back, held to the answers that CNTK gave for the original."""

import shutil
from functools import cache
from itertools import product

import pytest

import convertor
from support import CNTK, assert_agrees, recorded_runs

ENDINGS = {"cntk-v1": ".dnn", "cntk-v2": ".cntkmodel", "onnx": ".onnx", "dbn": ".dbn", "dot": ".dot"}
# For each model, why a DBN file cannot hold it.
MODELS = {
    "mlp": None,
    "svd_pair": None,
    "digits_cnn": "no such operation",
    "resnet": "no chain",
    "seq_lstm": "no chain",
}


def convert(source, format, stem):
    """A DOT file goes with its weights, in a safetensors file beside it."""
    if source.suffix == ".dot" and not shutil.which("dot"):
        pytest.skip("needs Graphviz")
    options = {"weights": source.with_suffix(".safetensors")} if source.suffix == ".dot" else {}
    target = stem.with_suffix(ENDINGS[format])
    convertor.convert(source, target, **options)
    if format == "dot":
        convertor.convert(source, stem.with_suffix(".safetensors"), **options)
    return target


@pytest.fixture(scope="module")
def source_file(tmp_path_factory):
    @cache
    def make(model, format):
        """CNTK's own file where it wrote one."""
        if format in ("cntk-v1", "cntk-v2"):
            return CNTK / (model + (".dnn" if format == "cntk-v1" else ".model"))
        return convert(CNTK / f"{model}.model", format, tmp_path_factory.mktemp(model) / "source")

    return make


def refusal(model, target):
    return MODELS[model] if target == "dbn" else None


PROVEN = set()


def assert_gives_recorded_answers(path, model):
    """Many routes end in the same bytes, which are run only once."""
    files = [path, path.with_suffix(".safetensors")] if path.suffix == ".dot" else [path]
    if (content := (model, *(file.read_bytes() for file in files))) not in PROVEN:
        if path.suffix == ".dot":
            assert_gives_recorded_answers(convert(path, "onnx", path.with_name("rebuilt")), model)
        else:
            run_and_compare(path, model)
        PROVEN.add(content)


def run_and_compare(path, model):
    for run in recorded_runs(CNTK / f"{model}.model")[:2]:
        if model in ("mlp", "svd_pair"):  # A DBN file keeps no names.
            results = dict(zip(run.outputs, convertor.evaluate(path, *run.inputs.values()).values(), strict=True))
        else:
            results = convertor.evaluate(path, run.inputs)
        assert results.keys() == run.outputs.keys()
        for name, expected in run.outputs.items():
            assert_agrees(results[name], expected, name=name)


SOURCES = [(model, source) for model, source in product(MODELS, ENDINGS) if not refusal(model, source)]
CELLS = [(model, source, target) for model, source in SOURCES for target in ENDINGS]


@pytest.mark.parametrize(("model", "source", "target"), [cell for cell in CELLS if not refusal(cell[0], cell[2])])
def test_there_and_back(model, source, target, source_file, tmp_path):
    there = convert(source_file(model, source), target, tmp_path / "there")
    assert_gives_recorded_answers(there, model)
    assert_gives_recorded_answers(convert(there, source, tmp_path / "back"), model)


@pytest.mark.parametrize(("model", "source", "target"), [cell for cell in CELLS if refusal(cell[0], cell[2])])
def test_what_a_format_cannot_hold_is_refused(model, source, target, source_file, tmp_path):
    path = source_file(model, source)
    with pytest.raises(convertor.ConvertorError, match=refusal(model, target)):
        convert(path, target, tmp_path / "there")
    assert not list(tmp_path.glob("there*"))
