import gzip
import io
import pickle
import tarfile
import zipfile

import numpy as np
import pytest

import convertor
from support import CNTK, Net


def zipped(name):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(name, b"content")
    return buffer.getvalue()


def tarred():
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("model.dnn"))
    return buffer.getvalue()


BRAINSCRIPT = "# A classifier\r\ncommand = train\r\ntrain = {\r\n    BrainScriptNetworkBuilder = {\r\n"
NDL = "load = macros\nrun = DNN\nDNN = [\n    features = InputValue(784)\n]\n"


@pytest.mark.parametrize(
    ("content", "what"),
    [
        (b"", "the file is empty"),
        (b"version https://git-lfs.github.com/spec/v1\r\noid sha256:0\r\nsize 9\r\n", "Git LFS pointer"),
        (b"\n\n\n<!DOCTYPE html>\n<html lang='en'>", "web page"),
        (b"\xef\xbb\xbf<!-- saved from url -->\n<HTML><body>", "web page"),
        (zipped("model.dnn"), "zip archive"),
        (zipped("archive/data.pkl"), "PyTorch"),
        (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "PyTorch"),
        (gzip.compress(b"model"), "gzip archive"),
        (tarred(), "tar archive"),
        (b"\x89HDF\r\n\x1a\n" + bytes(8), "HDF5"),
        (BRAINSCRIPT.encode(), "BrainScript or NDL"),
        (BRAINSCRIPT.encode("utf-16"), "BrainScript or NDL"),
        (NDL.encode(), "BrainScript or NDL"),
        ("BCKP\0BLearnRate\0".encode("utf-16-le"), "trainer state; the model is the file beside it"),
        ((CNTK / "checkpoint.model.ckp").read_bytes(), "trainer state; the model is the file beside it"),
        (b"Shopping list\r\neggs\r\nmilk\r\n", "unknown format"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_is_no_model_is_named(content, what, tmp_path):
    (tmp_path / "model.cntk").write_bytes(content)
    with pytest.raises(convertor.NotAModelError, match=f"model.cntk: .*{what}"):
        convertor.load(tmp_path / "model.cntk")


@pytest.mark.parametrize("ending", ["model", "dnn", "dbn", "onnx", "safetensors"])
def test_added_carriage_returns_are_named(ending, tmp_path):
    path = CNTK / f"{'mlp' if ending == 'dbn' else 'digits_cnn'}.model"
    if ending != "model":
        convertor.convert(path.with_suffix(".dnn"), path := tmp_path / f"sound.{ending}")
    (tmp_path / "damaged").write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    with pytest.raises(convertor.ConvertorError, match="damaged by line-end conversion"):
        convertor.load(tmp_path / "damaged")


def test_dropped_carriage_returns_are_named_in_a_file_large_enough_to_tell(tmp_path):

    net = Net()
    weights = net.parameter("W", np.random.default_rng(0).normal(size=(1000, 1000)))
    convertor.save(net.model(net.add("Times", weights, net.input("x", 1000), name="y")), path := tmp_path / "m.dnn")
    (tmp_path / "cut").write_bytes(path.read_bytes()[:-9999])
    (tmp_path / "damaged").write_bytes(path.read_bytes().replace(b"\r\n", b"\n"))
    with pytest.raises(convertor.ConvertorError, match="damaged by line-end conversion"):
        convertor.load(tmp_path / "damaged")
    with pytest.raises(convertor.ConvertorError, match="truncated"):
        convertor.load(tmp_path / "cut")
