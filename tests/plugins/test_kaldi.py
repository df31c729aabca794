"""Kaldi's features and alignments, against what Kaldi's own programs read."""

import shutil

import numpy as np
import pytest

import convertor
from convertor import ConvertorError, DataFile
from data.helpers import echo, outputs, written
from support import FIXTURES

KALDI = FIXTURES / "kaldi"
with np.load(KALDI / "answers.npz") as stored:
    ANSWERS = dict(stored)


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(KALDI, tmp_path / "kaldi")


@pytest.mark.parametrize("file", sorted(path.name for path in KALDI.glob("*.[as]*") if path.stem in ANSWERS))
def test_features_are_kaldis_to_the_bit(file):
    expected = ANSWERS[file.partition(".")[0]]
    np.testing.assert_array_equal(outputs(echo(expected.shape[1]), KALDI / file)["y"], expected)


def test_context_is_kaldis_splicing(monkeypatch):
    monkeypatch.setattr("convertor_kaldi.reader._CHUNK_BYTES", 1)
    results = outputs(echo(12), KALDI / "float.scp", reader="contextWindow=2:1")
    np.testing.assert_array_equal(results["y"], ANSWERS["spliced"])


@pytest.mark.parametrize("file", ["ali.ark", "ali.scp", "ali.txt", "post.ark", "post.txt"])
def test_alignments_in_any_form_and_order(file):
    labels = str(KALDI / file)
    [chunk] = convertor.read_data(KALDI / "float.ark", labels=labels)
    np.testing.assert_array_equal(chunk[labels].values, ANSWERS["classes"])
    errors = (ANSWERS["float"].argmax(axis=1) != ANSWERS["classes"]).sum()
    assert convertor.run(echo(3), KALDI / "float.scp", labels=labels).accuracy.errors == errors


def test_the_files_of_cntks_kaldi_reader(folder):
    features, labels = written(folder, "scp:/no/such/kaldi/float.scp\n"), written(folder, "ark,t:post.txt\n", "labels")
    file = DataFile(features, options={"scpFile": str(written(folder, "a/three 9\ntwo 1\n", "counts"))})
    result = convertor.run(echo(3), file, labels=labels, keep_outputs=True)
    np.testing.assert_array_equal(result.outputs["y"], ANSWERS["float"][12:])
    assert result.accuracy.samples == 10


def test_text_from_windows(folder):
    path = written(folder, b"\xef\xbb\xbf" + (KALDI / "text.ark").read_bytes().replace(b"\n", b"\r\n"))
    np.testing.assert_array_equal(outputs(echo(3), path)["y"], ANSWERS["text"])


def test_an_archive_that_starts_like_an_htk_header(tmp_path):
    path = written(tmp_path, b"abc \0BFM \4\0\1\0\0\4\1\0\0\0" + np.arange(256, dtype="<f4").tobytes())
    assert outputs(echo(1), path)["y"].ravel().tolist() == list(range(256))


@pytest.mark.parametrize(
    ("features", "labels", "message"),
    [
        ((KALDI / "float.ark").read_bytes()[:99], None, "data: byte 4: 'one': it needs 144 more bytes, and 80 remain"),
        ("one float.ark:5", None, "data: line 1: .*float.ark: byte 5: 'one': it is not a matrix"),
        ("one gone.ark:4", None, "line 1: .*gone.ark: .*cannot read"),
        ("one float.ark:4[3:20]", None, "line 1: 'one' has 12 rows, so it lacks 3 to 20"),
        ("one copy-feats a.ark - |", None, "line 1: it names a command, and none is ever run"),
        ("one [\n 1 2 3\n 1 2 ]\n", None, "byte 4: 'one': the rows of its matrix differ"),
        ("one [\n 1 2 3\n", None, "no closing bracket"),
        ("one [ 1 2 3 ]\ntwo [ 1 2 ]\n", None, "byte 18: the frames of 'two' have the size 2, not 3"),
        ("one float.ark:4", "two 1\n", "line 1: .*labels has no alignment for 'one'"),
        ("one float.ark:4", "one 1 2\n", "labels: byte 4: 'one' has labels for 2 frames, but 12 frames"),
        ("one float.ark:4", "one [ 1 0.5 2 0.5 ]\n", "labels: byte 4: 'one': each frame must have one class"),
        ("one float.ark:4", "ark:gunzip -c ali.gz |\n", "labels: line 1: it names a command"),
        ("one float.ark:4", "ark:labels\n", "labels: line 1: "),
    ],
    ids=range(13),
)
def test_faults_are_named_with_their_place(folder, features, labels, message):
    with pytest.raises(ConvertorError, match=message):
        convertor.run(echo(3), written(folder, features), labels=labels and written(folder, labels, "labels"))
