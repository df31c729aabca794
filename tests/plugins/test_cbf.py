"""CNTK's binary format."""

import numpy as np
import pytest

import convertor
from convertor import ConvertorError
from data.helpers import READER_ANSWERS, READERS, echo, outputs, written

CONTENT = (READERS / "float.cbf").read_bytes()


@pytest.mark.parametrize("chunk_bytes", [4, 100, 1 << 22])
@pytest.mark.parametrize("file", ["float.cbf", "double.cbf"])
@pytest.mark.parametrize(("stream", "size"), [("dense", 3), ("sparse", 5)])
def test_values_and_lengths_are_cntks(monkeypatch, chunk_bytes, file, stream, size):
    monkeypatch.setattr("convertor_cbf.reader._CHUNK_BYTES", chunk_bytes)
    results = outputs(echo(size), READERS / file, streams={"x": stream})
    np.testing.assert_array_equal(results["y"], READER_ANSWERS[f"cbf/{stream}"])
    lengths = np.concatenate([chunk[stream].lengths for chunk in convertor.read_data(READERS / file)])
    np.testing.assert_array_equal(lengths, READER_ANSWERS[f"cbf/{stream}/lengths"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CONTENT[:12], "byte 4: the last 8 bytes do not point to the header"),
        (CONTENT[:-20], "do not point to the header"),
        (CONTENT[:8] + b"\2" + CONTENT[9:], "version 2"),
        (CONTENT[:24] + b"\xff" * 4 + CONTENT[28:], "byte 24: stream 'dense' runs past the end of its chunk"),
        (CONTENT.replace(b"sparse\0\5", b"sparse\0\2"), r"byte \d+: stream 'sparse' has the size 2, but the index"),
    ],
    ids=range(5),
)
def test_faults_are_named_with_their_offset(tmp_path, content, message):
    with pytest.raises(ConvertorError, match=f"data: .*{message}"):
        list(convertor.read_data(written(tmp_path, content)))


def test_any_damaged_byte_gives_values_or_an_error(tmp_path):
    refused = 0
    for offset in range(8, len(CONTENT), 3):
        try:
            list(
                convertor.read_data(written(tmp_path, CONTENT[:offset] + b"\xf3" + CONTENT[offset + 1 :], str(offset)))
            )
        except ConvertorError as error:
            refused += 1
            assert "byte" in error.message
    assert refused > 50
