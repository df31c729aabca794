"""Tables, as spreadsheets save them and as UCIFastReader took them."""

import numpy as np
import pytest

import convertor
from convertor import ConvertorError
from data.helpers import echo, outputs, written
from support import Net

CLEAN = "class,a,b\n1,0.5,-2\n0,1250,3e-2\n2,7,8.25\n"
FEATURES, CLASSES = [[0.5, -2], [1250, 0.03], [7, 8.25]], [1, 0, 2]
ROWS = CLEAN.partition("\n")[2]


def read(folder, text, labels="class", **options):
    chunks = list(convertor.read_data(written(folder, text), labels=labels, **options))
    return tuple(np.concatenate([each[name].values for each in chunks]).tolist() for name in ("features", labels))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n").rstrip(),
        CLEAN.replace(",", "\t").replace("\n", "\r"),
        CLEAN.replace(",", "  "),
        CLEAN.replace(",", " , ").replace("class", "Class"),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("\n", ",,\n") + ",,,,\n",
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("-2", "−2"),
        CLEAN.replace("1250", '"1,250"'),
        CLEAN.replace(",", ";").replace(".", ",").replace("1250", "1.250,0"),
        CLEAN.replace(",", "\t").replace(".", ",").replace("1250", "1\u00a0250"),
        CLEAN.replace(",", ",,"),
        '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
        '"' + CLEAN.replace(",", '","').replace(".", ",").replace("\n", '"\n"')[:-1],
        "Results of 01/02/2024\n\n" + CLEAN,
        "# " + CLEAN,
        "# " + CLEAN.replace(",", " "),
        CLEAN.replace(",b", ",b\n-,cm,kg"),
        "Results,,\n,,\n" + CLEAN,
        CLEAN.replace(",a,b", ',"a,\nin cm",b 2'),
        CLEAN.replace(",a,b", ",0,1"),
        ",class,a,b\n" + "".join(f"{n},{line}\n" for n, line in enumerate(ROWS.split())),
    ],
)
def test_a_table_as_people_save_it(tmp_path, text):
    assert read(tmp_path, text) == (FEATURES, CLASSES)


@pytest.mark.parametrize("text", [CLEAN, ROWS, ROWS.replace(",", "\t\t", 1).replace(",", "\t"), ROWS.replace(",", " ")])
def test_labels_by_number(tmp_path, text):
    assert read(tmp_path, text, "0") == (FEATURES, CLASSES)


def test_the_settings_of_cntks_reader(tmp_path):
    text, reader = (
        "x;1,5 2;;3;4\ny 5;6;7;8;extra\n",
        "start=1,dim=2,customDelimiter=;,customDecimalPoint=,,header=false",
    )
    assert read(tmp_path, text, "3:4", reader=reader) == ([[1.5, 2], [5, 6]], [[3, 4], [7, 8]])


@pytest.mark.parametrize("names", [["green", "Iris-setosa"], ["sea green", "e"], ["-1", "1"], ["2", "1"], ["a,b", "1"]])
def test_a_class_is_its_place_among_the_names(tmp_path, names):
    text = f'1,2,"{names[1]}"\n3,4,"{names[0]}"\n'
    assert read(tmp_path, text, "2", label_names=names) == ([[1, 2], [3, 4]], [1, 0])


@pytest.mark.parametrize(
    "text", ["Saved 01/02/2024\na,b,c\n1,2,n/a\n", "At 2024-01-01T10:30\na b c\n1 2 n/a\n", "1 2 n/a\n"]
)
def test_a_table_is_not_taken_for_a_list_of_files(tmp_path, text):
    assert read(tmp_path, text, "2", label_names=["yes", "n/a"]) == ([[1, 2]], [1])


def test_numbers_stay_classes_if_the_names_are_words(tmp_path):
    assert read(tmp_path, CLEAN, label_names=["cat", "dog", "eel"])[1] == CLASSES


def test_a_long_table_keeps_its_line_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr("convertor.core.data_formats._BLOCK", 300)
    monkeypatch.setattr("convertor_table.reader._SLAB", 40)
    text = CLEAN + ROWS * 50 + "\n" + ROWS * 49
    assert read(tmp_path, text) == (FEATURES * 100, CLASSES * 100)
    with pytest.raises(ConvertorError, match="data: line 303: column 'b' has 'x'"):
        read(tmp_path, text + "1,2,x\n")


def test_the_decimal_point_may_first_show_far_down(tmp_path):
    features, _ = read(tmp_path, "class;a\n" + "1;2\n" * 300 + "1;1.250\n1;0,5\n")
    assert features[-3:] == [[2], [1250], [0.5]]


def difference(size):
    net = Net()
    return net.model(net.add("Minus", net.input("a", size), net.input("b", size), name="y"))


@pytest.mark.parametrize(
    ("text", "streams", "expected"),
    [
        ("b,A\n1,5\n", None, [4]),
        ("id,b,a\nfirst,1,5\n", None, [4]),
        ("b_0,a[0],b_1,a[1]\n1,5,2,9\n", None, [4, 7]),
        ("b,b,a,a\n1,2,5,9\n", None, [4, 7]),
        ("p,q\n1,5\n", {"a": "q", "b": "p"}, [4]),
        ("1,2,5,9\n", {"a": "2:3", "b": "0:1"}, [4, 7]),
        ("b1,b2,p,q\n1,2,5,9\n", None, [4, 7]),
    ],
)
def test_an_input_takes_the_columns_of_its_name(tmp_path, text, streams, expected):
    assert outputs(difference(len(expected)), written(tmp_path, text), streams=streams)["y"].tolist() == [expected]


@pytest.mark.parametrize(("name", "header"), [("x", "y,x"), ("0", "Na,K")])
def test_a_column_of_the_inputs_name_may_be_just_a_part_of_it(tmp_path, name, header):
    assert outputs(echo(2, name=name), written(tmp_path, f"{header}\n1,2\n"))["y"].tolist() == [[1, 2]]


def test_an_inputs_numbered_columns_must_be_in_order(tmp_path):
    table = written(tmp_path, "x2,x1\n1,2\n")
    with pytest.raises(ConvertorError, match="out of order: 'x2', 'x1'"):
        outputs(echo(2), table)
    assert outputs(echo(2), table, streams={"x": "0:1"})["y"].tolist() == [[1, 2]]


def test_one_column_and_no_labels(tmp_path):
    assert outputs(echo(1), written(tmp_path, "x\n1.5\n2\n"))["y"].tolist() == [[1.5], [2]]


def test_labels_that_are_not_scored_are_still_no_input(tmp_path):
    convertor.save(echo(2), tmp_path / "m.onnx")
    results = convertor.evaluate(tmp_path / "m.onnx", convertor.DataFile(written(tmp_path, CLEAN), labels="class"))
    assert results["y"].shape[-1] == 2


@pytest.mark.parametrize(
    ("text", "labels", "message"),
    [
        (CLEAN + "1,,2\n", "class", "line 5: column 'a' is empty"),
        (CLEAN + "1,2\n", "class", "line 5: column 'b' is empty"),
        (CLEAN + "1,,2 3\n", "class", "line 5: column 'a' is empty"),
        (CLEAN + "1,2\n1,2,3,4\n", "class", "line 6: it has 4 columns, not 3"),
        (CLEAN + '1,"2,3",4\n', "class", "column 'a' has '0.5'.*\n.*decimal point is taken to be ','"),
        (CLEAN + "1,2:3,4\n", "class", "line 5: column 'a' has '2:3'"),
        (CLEAN + "Total,2,3\n", "class", "line 5: column 'class' has 'Total', which is not a number"),
        ("1,NA,NA\n" + ROWS, "0", r"line 1: column 1 \(from 0\) has 'NA'"),
        ("?,?,?\n" + ROWS, "0", r"line 1: column 1 \(from 0\) has '\?'"),
        (CLEAN.replace(",b", ",b\n,#N/A,n/a"), "class", "line 2: column 'a' has '#N/A'"),
        ("class,a,b\n1,5%,7%\n", "class", "line 2: column 'a' has '5%'"),
        ("class;a\n" + "1;2\n" * 300 + "1;1.250\n", "class", "line 302: in '1.250', '.' may be a decimal point"),
        ("1,,\n" + ROWS, "0", r"line 1: column 1 \(from 0\) is empty"),
        ("1 2 3\n1 2 3\n1 2\n", "0", "line 3: it has 2 columns, not 3"),
        ("0,1,2\n" + ROWS, "0", "line 1: 0, 1, 2, ... may be a header"),
        ("class;a\n1;1,250\n", "class", "line 2: in '1,250', ',' may be a decimal point or separate thousands"),
        ("class;a\n1;0,5\n1;1.25\n", "class", "line 3: column 'a' has '1.25'"),
        (CLEAN, "kind", "no column 'kind'; the columns are 'class', 'a', 'b'"),
        (ROWS, "3", "no column '3'; it has no header"),
        (CLEAN.replace("a,b", "é,b").encode("cp1252"), "class", "not UTF-8"),
    ],
)
def test_faults_are_named(tmp_path, text, labels, message):
    with pytest.raises(ConvertorError, match=f"data: .*{message}"):
        read(tmp_path, text, labels)
