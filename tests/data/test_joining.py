"""Several files in one job. CNTK 2.7's composite reader gives the same pairs, but drops what has no partner."""

import json

import numpy as np
import pytest

import convertor
from convertor import ConvertorError, DataFile, DataJob
from convertor.cli import main
from convertor.core import data_formats
from data.helpers import echo, outputs, written
from support import Net

PLAIN = "|a 0\n|a 1\n|a 2\n"


@pytest.fixture(autouse=True, params=[5, 1 << 20], ids=["tiny blocks", "one block"])
def in_a_folder(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(data_formats, "_BLOCK", request.param)


def pair(size=1):
    net = Net()
    a, b = (net.input(name, each, sequence="time") for name, each in (("a", 1), ("b", size)))
    return net.model(net.add("Pass", a, name="first"), net.add("Pass", b, name="second"))


def files(folder, first, second):
    return [written(folder, text, name).name for text, name in ((first, "a.ctf"), (second, "b.ctf"))]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (PLAIN, "|b 0\n|b 1\n|b 2\n"),
        (PLAIN, "2 |b 2\n0 |b 0\n1 |b 1\n"),
        ("2 |a 2\n0 |a 0\n1 |a 1\n", "|b 0\n|b 1\n|b 2\n"),
        ("5 |a 5\n5 |a 6\n3 |a 3\n9 |a 9\n", "9 |b 9\n5 |b 5\n|b 6\n03 |b 3\n"),
        ("1 |a 0\n2 |a 1\n1 |a 2\n", "1 |b 0\n2 |b 1\n1 |b 2\n"),
    ],
)
def test_sequences_match_by_id_or_position_in_the_order_of_the_first_file(tmp_path, first, second):
    found = outputs(pair(), files(tmp_path, first, second))
    np.testing.assert_array_equal(found["first"], found["second"])
    np.testing.assert_array_equal(found["first"], outputs(echo(1), "a.ctf")["y"])


def test_sparse_rows_are_reordered_whole(tmp_path):
    found = outputs(pair(3), files(tmp_path, PLAIN, "2 |b\n1 |b 0:4 2:5\n0 |b 1:7\n"))
    assert found["second"].tolist() == [[0, 7, 0], [4, 0, 5], [0, 0, 0]]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("|b 0\n|b 1\n", r"a.ctf, line 3: .* number 2 \(from 0\) is missing from b.ctf"),
        ("|b 0\n|b 1\n|b 2\n|b 3\n", "b.ctf, line 4: .* is missing from a.ctf"),
        ("1 |b 1\n2 |b 2\n3 |b 3\n", "a.ctf, line 1: .* is missing from b.ctf"),
        ("0 |b 0\n7 |b 7\n1 |b 1\n2 |b 2\n", "b.ctf, line 2: .* '7' is missing from a.ctf"),
        ("|b 0\n|b x\n|b 2\n", "b.ctf: line 2: stream 'b' has 'x'"),
        ("|b 0\n|b 1 1\n|b 2\n", "b.ctf: line 2: stream 'b' has 2 values"),
        ("\n", "b.ctf: it holds no samples"),
        (PLAIN, "the streams are 'a.ctf:a' .*, 'b.ctf:a'"),
    ],
)
def test_errors_name_the_file_and_the_line(tmp_path, second, message):
    with pytest.raises(ConvertorError, match=message):
        outputs(pair(), files(tmp_path, PLAIN, second))


def test_arrays_join_with_text_and_with_each_other(tmp_path):
    written(tmp_path, "0 |a 1\n0 |a 2\n1 |a 3\n", "a.ctf")
    padded, lengths = np.array([[[1], [2]], [[3], [0]]], np.float32), [2, 1]
    np.savez("b.npz", b=padded, b_lengths=lengths)
    for data in (["a.ctf", "b.npz"], ["b.npz", "a.ctf"]):
        assert outputs(pair(), data)["second"].tolist() == [[1], [2], [3]]
    np.savez("a.npz", a=padded[0])
    np.savez("b.npz", b=padded[1])
    assert outputs(pair(), ["a.npz", "b.npz"])["second"].tolist() == [[3], [0]]
    np.savez("b.npz", b=padded[1, :1])
    with pytest.raises(ConvertorError, match=r"2 in a\.npz and 1 in b\.npz"):
        outputs(pair(), ["a.npz", "b.npz"])


def test_a_file_that_nothing_uses_gets_a_warning(tmp_path):
    convertor.run(echo(1, name="a"), files(tmp_path, PLAIN, "|b 1\n"), report=(report := convertor.Report()))
    assert report.warnings[0].startswith("b.ctf is not used")


def test_a_job_names_its_streams_and_keywords_override_it(tmp_path):
    first, second = files(tmp_path, "|S 0 1\n|S 1 0\n", "|S 1:1 |T 0:1\n|S 0:1 |T 0:1\n")
    labels = DataFile(second, "ctf", streams={"right": "S", "other": "T"}, sizes={"right": 2})
    job = DataJob([DataFile(first, streams={"x": "S"}), labels], labels="right")
    assert [convertor.run(echo(2), job, labels=each).accuracy.errors for each in (None, "other")] == [0, 1]
    with pytest.raises(ConvertorError, match=r"\(size 3\) does not fit the output 'y', which has the size 2"):
        convertor.run(echo(2), [job.files[0], DataFile(second, sizes={"T": 3})], labels="T")


def test_reader_options_take_any_case_and_refuse_unknown_keys(tmp_path):
    data = DataFile(written(tmp_path, "0 |x 1\n0 |x 2\n"), options={"skipsequenceids": "TRUE"})
    assert convertor.run(echo(1), data).count == 2
    assert convertor.run(echo(1), data, reader={"skipSequenceIds": False}).count == 1
    with pytest.raises(ConvertorError, match=r"'ctf' has no option 'scaleMode'\nhint: .*skipSequenceIds"):
        convertor.run(echo(1), data, reader="scaleMode=pad")


def test_the_commands_take_several_files_and_list_the_options(tmp_path, capsys):
    first, second = files(tmp_path, "|x 0 1\n|x 1 0\n", "|labels 1\n|labels 1\n")
    convertor.save(echo(2), "net.model", format="cntk-v2")
    for words in ([first, "out.npz"], ["out.npz", "--data", first]):
        assert main(["run", "net.model", *words, "--data", second, "--labels", "labels", "--json"]) == 0
        printed = json.loads(capsys.readouterr().out)
        assert (printed["target"], printed["accuracy"]["errors"]) == ("out.npz", 1)
    assert main(["formats"]) == 0
    assert "skipSequenceIds=false" in capsys.readouterr().out


def test_a_name_that_two_files_use_is_qualified(tmp_path):
    data = files(tmp_path, "|x 0 1 |labels 1\n", "|labels 0\n")
    assert [convertor.run(echo(2), data, labels=f"{name}:labels").accuracy.errors for name in data] == [0, 1]
    with pytest.raises(ConvertorError, match="there is no stream 'labels'"):
        convertor.run(echo(2), data, labels="labels")


@pytest.mark.parametrize("step", [1, -1])
def test_the_labels_come_from_the_file_that_has_them(tmp_path, step):
    table, labels = written(tmp_path, "a,b\n1,0\n0,1\n1,0\n", "x.csv"), written(tmp_path, "|y 0\n|y 1\n|y 1\n")
    assert convertor.run(echo(2), [table, labels][::step], labels="y").accuracy.errors == 1
    with pytest.raises(ConvertorError, match="no column 'z'"):
        convertor.run(echo(2), [table, labels][::step], labels="z")
