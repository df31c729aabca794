"""`convertor.batches` and `read_data`."""

import numpy as np
import pytest

import convertor
from convertor.core import data_formats
from convertor.data import order
from data.helpers import TAGGER, TEST, echo, running_sum, written

LENGTHS = [1 + number * 7 % 5 for number in range(50)]
TEXT = "".join(f"{n} |x {n} {step} 1 |tags {(n + step) % 3}:1\n" for n in range(50) for step in range(LENGTHS[n]))


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    monkeypatch.setattr(data_formats, "_BLOCK", 300)
    monkeypatch.setattr(order, "_SHUFFLED_BYTES", 3000)


def positions(batches):
    return np.concatenate([batch.positions for batch in batches]).tolist()


@pytest.mark.parametrize("shuffle", [False, True, 0])
def test_each_sequence_comes_once_with_its_labels_in_full_batches(tmp_path, shuffle):
    data = written(tmp_path, TEXT)
    batches = list(convertor.batches(running_sum(3), data, labels="tags", batch_size=8, shuffle=shuffle))
    assert [len(batch) for batch in batches] == [8] * 6 + [2]
    assert sorted(positions(batches)) == list(range(50))
    assert (positions(batches) == list(range(50))) == (shuffle is False)
    for batch in batches:
        lengths = [LENGTHS[n] for n in batch.positions]
        assert batch.inputs["x_lengths"].tolist() == batch.lengths["x"].tolist() == batch.label_lengths.tolist()
        assert batch.labels.shape == batch.inputs["x"].shape == (len(batch), max(lengths), 3)
        for n, length, x, labels in zip(batch.positions, lengths, batch.inputs["x"], batch.labels, strict=True):
            assert x[:length].tolist() == [[n, step, 1] for step in range(length)]
            assert labels[:length].argmax(axis=1).tolist() == [(n + step) % 3 for step in range(length)]
            assert labels.sum() == length


def test_a_seed_repeats_its_order(tmp_path):
    data = written(tmp_path, TEXT)
    first, again, other = (positions(convertor.batches(running_sum(3), data, shuffle=seed)) for seed in (1, 1, 2))
    assert first == again != other


def test_the_first_batch_comes_before_the_end_is_read(tmp_path):
    batches = convertor.batches(running_sum(3), written(tmp_path, TEXT + "50 |x bad\n"), batch_size=4, shuffle=1)
    assert len(next(batches)) == 4
    with pytest.raises(convertor.ConvertorError, match="has 'bad'"):
        list(batches)


def test_an_export_without_lengths_gets_sequences_of_one_length(tmp_path):
    convertor.save(running_sum(3), tmp_path / "net.onnx")
    batches = list(convertor.batches(tmp_path / "net.onnx", written(tmp_path, TEXT), batch_size=4, shuffle=1))
    assert sorted(positions(batches)) == list(range(50))
    assert all({LENGTHS[n] for n in batch.positions} == {batch.inputs["x"].shape[1]} for batch in batches)


def test_arrays_are_shuffled_with_their_class_numbers():
    data = {"x": np.arange(60.0).reshape(20, 3), "classes": np.arange(20) % 3}
    (batch,) = convertor.batches(echo(3), data, labels="classes", shuffle=1)
    assert batch.labels.dtype == np.int64
    np.testing.assert_array_equal(batch.labels.ravel(), batch.positions % 3)
    np.testing.assert_array_equal(batch.inputs["x"], data["x"][batch.positions])


def test_the_inputs_are_those_of_run():
    errors = 0
    for batch in convertor.batches(TAGGER, TEST, labels="tags", batch_size=16):
        wrong = convertor.evaluate(TAGGER, batch.inputs)["scores"].argmax(axis=2) != batch.labels.argmax(axis=2)
        errors += wrong[np.arange(wrong.shape[1]) < batch.label_lengths[:, None]].sum()
    assert errors == convertor.run(TAGGER, TEST, labels="tags").accuracy.errors == 6


def test_streams_are_read_without_a_model(tmp_path):
    chunks = list(convertor.read_data(written(tmp_path, TEXT), shapes={"x": (3, 1), "tags": (3,)}))
    assert np.concatenate([chunk["x"].lengths for chunk in chunks]).tolist() == LENGTHS
    assert chunks[0]["x"].values[1].tolist() == [[1], [0], [1]]
    assert (chunks[0]["tags"].size, chunks[0]["tags"].indices[:3].tolist()) == (3, [0, 1, 2])


def test_class_numbers_keep_the_axes_of_pixels_and_are_checked():
    data = {"x": np.zeros((2, 3, 4, 5)), "classes": np.arange(40).reshape(2, 4, 5) % 3}
    (batch,) = convertor.batches(echo(3, 4, 5), data, labels="classes")
    np.testing.assert_array_equal(batch.labels, data["classes"])
    with pytest.raises(convertor.ConvertorError, match="has the class 3, but the output 'y' has the classes 0 to 2"):
        list(convertor.batches(echo(3, 4, 5), data | {"classes": data["classes"] + 1}, labels="classes"))
