import contextlib
import os
import random
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import convertor
from convertor import ConvertorError
from convertor_onnx.wire import looks_like_onnx
from plugins.onnx.models import everything, linear, ramp


@pytest.fixture
def external(tmp_path):
    """A model in a folder of its own, with its weights in m.onnx.data."""
    (tmp_path / "model").mkdir()
    convertor.save(linear(), tmp_path / "model/m.onnx", external_data=True)
    return tmp_path / "model/m.onnx"


def point_to(path, **entries):
    message = onnx.load(path, load_external_data=False)
    for entry in message.graph.initializer[0].external_data:
        entry.value = entries.get(entry.key, entry.value)
    path.write_bytes(message.SerializeToString())


def assert_weights_are_mapped(path):
    tensor = convertor.load(path).graph.parameters[0].tensor
    assert tensor.buffer().obj in [each.read_bytes() for each in path.parent.iterdir()]  # A view of a whole file.
    np.testing.assert_array_equal(tensor.numpy(), ramp(30, 40))


def test_raw_data_and_packed_floats_stay_views(tmp_path):
    convertor.save(linear(), tmp_path / "raw.onnx")
    assert_weights_are_mapped(tmp_path / "raw.onnx")
    message = onnx.load(tmp_path / "raw.onnx")
    message.graph.initializer[0].CopyFrom(helper.make_tensor("W", TensorProto.FLOAT, (30, 40), ramp(30, 40)))
    onnx.save(message, tmp_path / "packed.onnx")
    assert_weights_are_mapped(tmp_path / "packed.onnx")


def test_external_data_stays_a_view(external):
    assert_weights_are_mapped(external)


@pytest.mark.parametrize("location", ["../outside", "..\\outside", "{folder}/outside", "link"])
def test_data_outside_the_folder_is_refused(external, tmp_path, location):
    external.with_name("m.onnx.data").rename(tmp_path / "outside")
    if location == "link":
        try:
            external.with_name("link").symlink_to(tmp_path / "outside")
        except OSError:
            pytest.skip("this user may not make links")
    point_to(external, location=location.format(folder=tmp_path))
    with pytest.raises(ConvertorError, match="outside the model's folder"):
        convertor.load(external)


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")
def test_a_model_and_its_data_may_be_links_into_a_cache(external, tmp_path):
    (tmp_path / "blobs").mkdir()
    for number, path in enumerate(list(external.parent.iterdir())):
        path.rename(tmp_path / f"blobs/{number}")
        path.symlink_to(f"../blobs/{number}")
    np.testing.assert_array_equal(convertor.load(external).graph.parameters[0].tensor.numpy(), ramp(30, 40))
    (data := external.with_name("m.onnx.data")).resolve().rename(tmp_path / "secret")
    data.unlink()
    data.symlink_to("../secret")
    with pytest.raises(ConvertorError, match="outside the model's folder"):
        convertor.load(external)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
@pytest.mark.parametrize("name", ["a:b.onnx", "caf\udce9.onnx", "no\N{NO-BREAK SPACE}break.onnx"])
def test_external_data_works_under_any_file_name(name, tmp_path):
    convertor.save(linear(), tmp_path / name, external_data=True)
    assert_weights_are_mapped(tmp_path / name)


def test_external_data_that_is_a_git_lfs_pointer_is_named(external):
    external.with_name("m.onnx.data").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(ConvertorError, match=r"m.onnx.data: this is a Git LFS pointer.*\n.*git lfs pull"):
        convertor.load(external)


@pytest.mark.parametrize(
    ("entries", "complaint"),
    [
        ({"location": "gone.bin"}, "tensor 'W': its data file 'gone.bin' is missing"),
        ({"location": ""}, "names no file"),
        ({"offset": "8"}, "'m.onnx.data' has 4800 bytes, but needs 4808"),
        ({"offset": "-8"}, "not a number"),
        ({"length": "8"}, "its shape needs 4800"),
    ],
)
def test_wrong_external_data_is_named(external, entries, complaint):
    point_to(external, **entries)
    with pytest.raises(ConvertorError, match=complaint):
        convertor.load(external)


def test_a_newer_ir_version_is_refused_as_such(tmp_path):
    message = everything()
    message.ir_version = 99
    onnx.save(message, tmp_path / "m.onnx")
    with pytest.raises(ConvertorError, match="IR version 99 is newer"):
        convertor.load(tmp_path / "m.onnx")


def test_a_truncated_file_is_recognized(tmp_path):
    (tmp_path / "m").write_bytes(everything().SerializeToString()[:3000])
    with pytest.raises(ConvertorError, match=r"byte \d+: .*truncated"):
        convertor.load(tmp_path / "m")


@pytest.mark.parametrize(
    "data",
    [b"", b"\x08", b"\x08\x01\x12\x04\x0a\x02ab\x12\x02\x0a\x00", b"B\0C\0N\0", b"ktnc\1\0\0\0", b":\x01a text"],
)
def test_other_content_is_not_claimed(data):
    assert not looks_like_onnx(memoryview(data))


def test_registering_imports_nothing_heavy():
    script = "import sys, convertor_onnx; sys.exit('onnx' in sys.modules or 'numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_damage_ends_in_a_model_or_a_refusal(tmp_path):
    whole, chance = everything().SerializeToString(), random.Random(0)
    weights = ramp(17).tobytes()
    structure = [at for at in range(len(whole)) if whole[at : at + 4] not in weights * 2]
    written = 0
    for attempt in range(300):
        data = bytearray(whole)
        data[chance.choice(structure)] = chance.randrange(256)
        (path := tmp_path / f"{attempt}.onnx").write_bytes(data if attempt % 5 else whole[: chance.choice(structure)])
        with contextlib.suppress(ConvertorError):
            convertor.save(convertor.load(path, format="onnx"), tmp_path / "out.onnx")
            written += 1
    assert 0 < written < 300
