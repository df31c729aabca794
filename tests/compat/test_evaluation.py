"""`eval` on the recorded models, and what it does beyond CNTK's answers."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from convertor import ConvertorError, Session
from convertor.compat import evaluation
from support import FIXTURES, recorded_models, recorded_runs

COMPAT = FIXTURES / "compat"
STEPS = np.random.default_rng(0).normal(size=(6, 3)).astype(np.float32)


def cut(array, lengths):
    return array if lengths is None else [row[:length] for row, length in zip(array, lengths, strict=True)]


@pytest.mark.parametrize("path", recorded_models("seq_*")[::3], ids=lambda path: path.name)
def test_ragged_sequences_give_cntks_answers(C, path, engine):
    model, run = C.load_model(path), recorded_runs(path)[-1]
    outputs = [each for each in model.outputs if each.name in run.outputs]
    feeds = {name: cut(array, run.input_lengths.get(name)) for name, array in run.inputs.items()}
    results = model.forward(feeds, outputs)[1]
    assert len(outputs) == len(run.outputs)
    for output in outputs:
        expected = cut(run.outputs[output.name], run.output_lengths.get(output.name))
        pairs = zip(results[output], expected, strict=True) if output.dynamic_axes else [(results[output], expected)]
        for got, wanted in pairs:
            np.testing.assert_allclose(np.squeeze(got), np.squeeze(wanted), rtol=1e-4, atol=1e-4)


def test_a_function_is_prepared_again_only_after_its_own_weight_is_assigned(C, monkeypatch):
    made = []
    monkeypatch.setattr(evaluation, "Session", lambda model: made.append(model) or Session(model))
    model, other = C.load_model(COMPAT / "letters.model"), C.load_model(COMPAT / "pair.model")
    before = model.eval([STEPS])[0]
    other.parameters[0].value = other.parameters[0].value + 1
    model.eval([STEPS[:2], STEPS])
    assert len(made) == 1
    model.out.b.value += 1
    np.testing.assert_allclose(model.eval([STEPS])[0], before + 1, atol=1e-6)
    assert len(made) == 2


def test_threads_share_a_model(C, engine):
    model, batches = C.load_model(COMPAT / "letters.model"), [[STEPS[n % 5 :], STEPS[: 1 + n % 3]] for n in range(60)]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(model.eval, batches))
    for batch, result in zip(batches, results, strict=True):
        np.testing.assert_array_equal(np.concatenate(result), np.concatenate(model.eval(batch)))


@pytest.mark.parametrize("data", [[], [STEPS[:0]], [STEPS, STEPS[:0]], STEPS[:0], np.zeros((0, 2, 3), np.float32)])
def test_empty_data_is_refused(C, data, engine):
    with pytest.raises(ValueError, match="empty"):
        C.load_model(COMPAT / "letters.model").eval(data)


def test_a_sequence_that_the_graph_empties_is_answered(C, engine):
    x = C.sequence.input_variable(3)
    model = C.load_model(FIXTURES / "data" / "tagger.model")
    words = C.times(C.sequence.gather(x, C.greater(x[0], 0)), np.ones((3, 20), np.float32))
    assert [len(each) for each in model(words).eval([-np.abs(STEPS), np.abs(STEPS)])] == [0, 6]


def test_results_and_values_are_the_programs_own(C, engine):
    model, data = C.load_model(COMPAT / "letters.model"), STEPS.copy()
    expected = model.eval([STEPS])[0][3:]
    model.eval([data[:3]])[0][:] = data[:] = model.out.W.value[:] = 0
    np.testing.assert_allclose(model.eval(([STEPS[3:]], [False]))[0], expected, atol=1e-6)


def test_a_model_may_overwrite_its_own_file(C, tmp_path):
    C.load_model(COMPAT / "letters.model").save(path := tmp_path / "model")
    model = C.load_model(path)
    expected = model.eval([STEPS])
    model.out.b.value += 1
    model.restore(path)
    model.save(path)
    np.testing.assert_array_equal(C.load_model(path).eval([STEPS]), expected)


@pytest.mark.parametrize("name", ["net.onnx", "net.onnx.data"])
def test_saving_replaces_no_other_kind_of_file(C, tmp_path, name):
    (notes := tmp_path / name).write_text("my notes")
    model = C.load_model(FIXTURES / "cntk/digits_cnn.model")
    with pytest.raises(ConvertorError, match="delete what is in the way"):
        model.save(tmp_path / "net.onnx", C.ModelFormat.ONNX, True)
    assert notes.read_text() == "my notes"
    notes.unlink()
    for _ in range(2):
        model.save(tmp_path / "net.onnx", C.ModelFormat.ONNX, True)


def test_a_drawing_is_one_file(C, tmp_path):
    C.logging.plot(C.load_model(COMPAT / "pair.model"), tmp_path / "pair.dot")
    assert ["digraph" in path.read_text() for path in tmp_path.iterdir()] == [True]


def test_a_randomly_initialized_layer_runs_once_its_weight_is_assigned(C):
    head = C.layers.Dense(3)(C.input_variable(3))
    head.W.value = 2 * np.eye(3)
    np.testing.assert_array_equal(head.eval(STEPS), 2 * STEPS)


def test_a_crop_without_a_scale_gives_the_centres_pixels(C, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (8, 9, 3), np.uint8)
    pytest.importorskip("PIL.Image").fromarray(pixels).save(tmp_path / "a.png")
    (tmp_path / "map.txt").write_text(f"{tmp_path / 'a.png'}\t0\n")
    streams = C.io.StreamDefs(x=C.io.StreamDef("image", transforms=[C.io.transforms.crop(crop_size=(5, 4))]))
    source = C.io.MinibatchSource(C.io.ImageDeserializer(tmp_path / "map.txt", streams), randomize=False)
    got = source.next_minibatch(1)[source.streams.x].asarray()
    np.testing.assert_array_equal(got[0, 0], pixels[2:6, 2:7, ::-1].transpose(2, 0, 1))
