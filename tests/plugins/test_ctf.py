"""The CTF reader. The expected sequences are those that CNTK 2.7's reader gives for the same text."""

import gzip
import random
import tracemalloc

import numpy as np
import pytest

import convertor
from convertor import ConvertorError
from convertor.core import data_formats
from convertor.data.numbers import parse_numbers
from data.helpers import ANSWERS, TAGGER, TEST, echo, outputs, running_sum, written
from support import Net, assert_agrees


@pytest.fixture(params=[1 << 20, 7], ids=["one block", "tiny blocks"])
def blocks(request, monkeypatch):
    monkeypatch.setattr(data_formats, "_BLOCK", request.param)


@pytest.mark.parametrize(
    ("text", "sums"),
    [
        ("|x 1\n|x 2\n", [[1], [2]]),
        ("0 |x 1\n0 |x 2\n1 |x 4\n", [[1, 3], [4]]),
        ("5|x 1\n|x 2\n|x 4\n6|x 8\n", [[1, 3, 6], [8]]),
        ("1 |x 1\n2 |x 2\n1 |x 3\n", [[1], [2], [3]]),
        ("07 |x 1\n7 |x 2\n", [[1, 3]]),
        ("|x 1\n5 |x 2\n5 |x 3\n", [[1], [2], [3]]),
        ("1 |# a |x 1 |# b |xx words\n1|x 2|xx\n", [[1, 3]]),
        ("|# title\n\n1 |x 1\n1 |# nothing\n2 |# nothing\n|x 2\n|x 4", [[1], [2, 6]]),
        ("0 |x 0:1 0:2\n0 |x\n", [[3, 3]]),
    ],
)
def test_sequences(tmp_path, blocks, text, sums):
    results = outputs(running_sum(1), written(tmp_path, text))
    assert [row[:length, 0].tolist() for row, length in zip(results["y"], results["y_lengths"], strict=True)] == sums


@pytest.mark.parametrize(
    "change",
    [
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: text.replace(b" ", b"\t"),
        lambda text: text.replace(b"\t", b"   ").replace(b"\n", b" \n "),
        lambda text: b"\n" + text.replace(b"\n", b"\n\n"),
        lambda text: text.rstrip(),
        lambda text: text.replace(b"|# ", "|# é\x85\u2028\0".encode()),
    ],
)
def test_how_a_file_was_saved_changes_nothing(tmp_path, monkeypatch, change):
    monkeypatch.setattr(data_formats, "_BLOCK", 3001)
    result = convertor.run(TAGGER, written(tmp_path, change(TEST.read_bytes())), labels="tags", keep_outputs=True)
    assert (result.accuracy.errors, result.count) == (ANSWERS["tagger/errors"], 40)
    scores, lengths = result.outputs.values()
    np.testing.assert_array_equal(lengths, ANSWERS["tagger/lengths"])
    assert_agrees(scores[np.arange(scores.shape[1]) < lengths[:, None]], ANSWERS["tagger/scores"])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("|x 1 2", "has 2 values, but input 'x' has the size 3"),
        ("|x 1 2 3 4", "has 4 values"),
        ("|x", "has 0 values"),
        ("|x 1 2,5 3", "has '2,5', which is not a number"),
        ("|x 1 nan 3", "has 'nan'"),
        ("|x 1 1e999 3", "has '1e999'"),
        ("|x 1 1e50 3", r"holds 1e\+50, but input 'x' takes float32"),
        ("|x 1 2:1 3", "has '2:1', which is not a number"),
        ("|x 1 2 3 |x 1 2 3", "appears twice"),
        ("|z 1 2 3", "'x' is missing"),
        ("1 2 3", "expected a sequence id or '|'"),
        ("a |x 1 2 3", "found 'a'"),
    ],
)
def test_a_bad_dense_line_is_named(tmp_path, blocks, line, message):
    path = written(tmp_path, f"|x 1 2 3\n\n|x 4 5 6\n{line}\n|x 7 8 9\n")
    with pytest.raises(ConvertorError, match=f"data: line 4: .*{message}"):
        convertor.run(echo(3), path, tmp_path / "out.npz")
    assert not (tmp_path / "out.npz").exists()


@pytest.mark.parametrize("entry", ["3:1", "-1:1", "1.5:1", "1", "1:", ":1", "1::1", "1:1:1", "1: 1", "1:x", "1e30:1"])
def test_a_bad_sparse_entry_is_named(tmp_path, entry):
    with pytest.raises(ConvertorError, match="data: line 2: stream 'x' has"):
        convertor.run(echo(3), written(tmp_path, f"|x 0:1\n|x 2:1 {entry} 0:1\n|x 1:1\n"))


def test_a_first_row_of_the_wrong_length_is_the_one_named(tmp_path):
    with pytest.raises(ConvertorError, match="line 1: stream 'f' has 2 values"):
        convertor.run(echo(3), written(tmp_path, "|f 1 2\n|f 1 2 3\n"))


def test_numbers_are_those_that_python_reads():
    generator = random.Random(1)
    words = ["".join(generator.choices("0123456789..+-eE", k=generator.randint(1, 6))) for _ in range(3000)]
    words += [repr(generator.gauss() * 10 ** generator.randint(-30, 30)) for _ in range(300)]
    words += ["0." + "3" * 40, "1" * 30 + "e-5", "1.15459e-009", "16777217", "1e", "e1", "1ee1", "1e1e1", "1_0" * 10]
    good = {}
    for word in words:
        try:
            if "_" not in word and np.isfinite(float(word)) and float(word.lower().partition("e")[2] or 0) < 300:
                good[word] = float(word)
        except ValueError:
            assert not parse_numbers(f" 1 {word} 2 ".encode()).valid.all(), word
    numbers = parse_numbers(f" {' '.join(good)} ".encode())
    assert numbers.valid.all()
    np.testing.assert_allclose(numbers.values, list(good.values()), rtol=1e-15, atol=1e-290)


def test_a_line_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(data_formats, "LONGEST_LINE", 2 << 20)
    with pytest.raises(ConvertorError, match="line 2 is longer than the limit of 2 MiB"):
        convertor.run(echo(1), written(tmp_path, "|x 1\n|x " + "1 " * (3 << 20)))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("|x 1\n".encode("utf-16"), "data: .* not UTF-8 text.*\nhint: .*save it as UTF-8"),
        ("|x 1 |# café\n".encode("cp1252"), "data: it is not UTF-8 text, at .*caf.*\nhint: .*save it as UTF-8"),
        (gzip.compress(b"|x 1\n", mtime=0), "data: it is a gzip archive"),
        (b"\n\n", "no samples"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"|# only this\n", "no samples"),
        (b"{}\n", "no known data format"),
    ],
)
def test_other_files_are_refused_by_name(tmp_path, content, message):
    with pytest.raises(ConvertorError, match=message):
        convertor.run(echo(1), written(tmp_path, content))


def test_a_large_vocabulary_is_dense_only_batch_by_batch(tmp_path):
    net, words = Net(), 100_000
    table = net.parameter("table", np.eye(2)[np.arange(words) % 2])
    model = net.model(net.add("Times", table, net.input("x", words), name="y"))
    path = written(tmp_path, "".join(f"|x {n * 331}:1 |parity {n % 2}\n" for n in range(300)))
    tracemalloc.start()
    accuracy = convertor.run(model, path, labels="parity").accuracy
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (accuracy.errors, accuracy.samples) == (0, 300)
    assert peak < 300 * words * 4 / 3


@pytest.mark.parametrize("digits", [1, 2, 3, 4, 5])
def test_whole_numbers_of_any_length_are_exact(tmp_path, digits):
    random = np.random.default_rng(digits)
    rows = random.integers(10 ** random.integers(1, digits + 1, (40, 7)))
    text = "".join(
        "|x " + " \t"[n % 2].join(f"{each:02}" if n % 3 else str(each) for each in row) + "\n"
        for n, row in enumerate(rows)
    )
    np.testing.assert_array_equal(outputs(echo(7), written(tmp_path, text))["y"], rows)
