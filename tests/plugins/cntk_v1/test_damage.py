"""A damaged file gets a ConvertorError, and never anything else."""

import random
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import convertor
from convertor import ConvertorError
from convertor_cntk_v1.reader import read
from plugins.cntk_v1 import old_models
from plugins.cntk_v1.rare_records import RECORDS, file_with, sparse_file
from plugins.cntk_v1.spelling import File, pack, text

FILES = [
    old_models.hwc_images(1),
    old_models.hwc_images(9),
    old_models.old_batch_normalization(5),
    old_models.statistics(3),
    old_models.flat_columns(2),
    sparse_file(by_rows=True),
]


def read_bytes(content):
    return read(convertor.Source(path=Path("m"), data=memoryview(content), report=convertor.Report(), map=None))


def mutated(content, rng):
    content = bytearray(content)
    for _ in range(rng.randint(1, 2)):
        content[rng.randrange(len(content))] = rng.choice([0, 1, 2, 0x7F, 0xD8, 0xFF, rng.randrange(256)])
    return bytes(content)


@pytest.mark.parametrize("file", [FILES[3], FILES[5], file_with(20, "Mystery", b"abc")])
def test_every_truncation_is_refused(file):
    content = file.content()
    for length in range(len(content)):
        with pytest.raises(ConvertorError, match="byte"):
            read_bytes(content[:length])


def test_mutations_are_read_and_upgraded_or_refused():
    rng, survivors = random.Random(0), 0
    for file in [*FILES * 4, *(file_with(*record[:3]) for record in RECORDS)]:
        content = file.content()
        for _ in range(30):
            with suppress(ConvertorError):
                convertor.validate(read_bytes(mutated(content, rng)))
                survivors += 1
    assert survivors > 100


def test_error_names_the_file_the_node_and_the_offset(tmp_path):
    file = File(14)
    file.parameter("W", np.zeros((30, 20), np.float32))
    (tmp_path / "cut.dnn").write_bytes(file.content()[:1000])
    with pytest.raises(ConvertorError, match=r"cut.dnn: node 'W' \(byte \d+\): a matrix needs 2400 bytes, \d+ remain"):
        convertor.load(tmp_path / "cut.dnn")


def test_newer_version_is_refused_as_such():
    with pytest.raises(ConvertorError, match="version 32 is newer than 31"):
        read_bytes(File(32).content())


def test_count_beyond_the_file_is_refused_at_once():
    with pytest.raises(ConvertorError, match="a list of 1000000000000 nodes"):
        read_bytes(text("BCN") + pack("Q", 10**12) + text("BNodeList"))


@pytest.mark.parametrize(
    ("name", "source", "message"), [("y", "nobody", "node 'y' refers to 'nobody'"), ("X", "x", "has the same name")]
)
def test_bad_names_are_refused(name, source, message):
    file = File(14)
    file.input("x", 3)
    file.node("Exp", name, source)
    with pytest.raises(ConvertorError, match=message):
        read_bytes(file.content())
