"""Sentences for language models. CNTK's Python package lacks this reader, so the rules are those of its source."""

import pytest

import convertor
from convertor import ConvertorError
from data.helpers import echo, written

WORDS = ["</s>", "the", "cat", "sat", "<unk>"]
TEXT = "</s> the cat sat </s>\r\n</s> </s>\r\n</s>\tthe  dog </S>\r\n"


def streams(path, **options):
    [chunk] = convertor.read_data(path, **options)
    labels = chunk["labels"].values.tolist() if "labels" in chunk else None
    return chunk["features"].indices.tolist(), chunk["features"].lengths.tolist(), labels


def test_each_word_predicts_the_next_and_short_lines_are_left_out(tmp_path):
    options = {"label_names": WORDS, "reader": "endSequence=</s>", "report": convertor.Report()}
    assert streams(written(tmp_path, TEXT), **options) == ([0, 1, 2, 3, 0, 1, 4], [4, 3], [1, 2, 3, 0, 1, 4, 0])
    assert "left out, as in CNTK: 1, from line 2" in options["report"].warnings[0]


def test_word_classes_give_the_ids_and_no_labels_keep_the_last_word(tmp_path):
    classes = written(tmp_path, "  2\t 9\tthe\t0\n0 4 cat 1\n1 1 sat 1\n", "classes")
    reader = {"wordclass": str(classes), "unk": "cat", "labelType": "none"}
    assert streams(written(tmp_path, "the dog sat\nthe cat sat\n"), reader=reader) == ([2, 0, 1, 2, 0, 1], [3, 3], None)


def test_errors_are_counted_by_word(tmp_path):
    path = written(tmp_path, "</s> the the cat </s>\n")
    accuracy = convertor.run(echo(5), path, labels="labels", label_names=WORDS).accuracy
    assert (accuracy.errors, accuracy.samples) == (3, 4)


@pytest.mark.parametrize(("words", "message"), [(None, "need a word list"), (WORDS[:4], "line 3: neither 'dog' nor")])
def test_refusals(tmp_path, words, message):
    with pytest.raises(ConvertorError, match=message):
        convertor.run(echo(5), written(tmp_path, TEXT), label_names=words)
