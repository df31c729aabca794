"""Which existing files an output may replace."""

import os
import shutil
from pathlib import Path

import pytest

import convertor
from convertor.core import overwriting
from support import CNTK

MODEL, OTHER = CNTK / "mlp.dnn", CNTK / "digits_cnn.dnn"
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"

# A format of two files that knows nothing of the protection.
PAIR_PLUGIN = """
import convertor

def write(model, target):
    target.file.write(str(len(model.graph.nodes)).encode())
    target.companion(target.path.stem + ".bin").write(bytes(len(model.graph.nodes)))

@convertor.hookimpl
def register_formats(register):
    register(convertor.Format("pair", suffixes=(".pair",), writer=write))
"""


@pytest.fixture(autouse=True)
def empty_record(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def refused(cli):
    """Checks that the command changes nothing and names the file, and that --force then replaces the file."""

    def check(name, *arguments):
        before = contents()
        status, _, errors = cli(*arguments)
        assert (status, Path(name).name in errors, "--force" in errors, contents()) == (1, True, True, before)
        assert cli(*arguments, "--force").status == 0
        assert Path(name).read_bytes() != before[Path(name)]

    return check


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("photo.onnx", b"\xff\xd8\xff\xe0JFIF"),
        ("data.model", b"|features 1 2 3\n"),
        ("train.py", b"print('mine')\n"),
        ("chart.dot", b"digraph { a -> b }"),
        ("tuned.safetensors", b"\x02\0\0\0\0\0\0\0{}"),
    ],
)
def test_a_named_file_that_holds_no_model_is_kept(name, content, refused):
    Path(name).write_bytes(content)
    refused(name, MODEL, name)


def test_a_file_that_only_starts_like_a_model_is_kept(refused):
    Path("net.ckp").write_bytes((CNTK / "mlp.model").read_bytes()[:40])
    refused("net.ckp", MODEL, "net.ckp", "-t", "cntk-v1")


@pytest.mark.parametrize("content", [b"", POINTER, OTHER.read_bytes(), OTHER.read_bytes()[:99]], ids=len)
def test_a_named_model_is_replaced_as_cp_would(content, cli):
    Path("out.dnn").write_bytes(content)
    assert (cli(MODEL, "out.dnn").status, Path("out.dnn").read_bytes()) == (0, MODEL.read_bytes())


@pytest.mark.parametrize("largest_hashed", [0, overwriting.LARGEST_HASHED])
@pytest.mark.parametrize(
    ("target", "edited"),
    [
        (["net.py"], "net.py"),
        (["net.py"], "net.safetensors"),
        (["net.dot"], "net.dot"),
        (["net.safetensors"], "net.safetensors"),
        (["net.onnx", "--external-data"], "net.onnx.data"),
        (["net.pair"], "net.bin"),
    ],
)
def test_our_files_are_replaced_until_they_change(
    target, edited, largest_hashed, cli, refused, install_plugin, tmp_path, monkeypatch
):
    install_plugin("pair_format", PAIR_PLUGIN)
    monkeypatch.setattr(overwriting, "LARGEST_HASHED", largest_hashed)
    (tmp_path / "first").mkdir()
    assert cli(CNTK / "resnet.dnn", f"first/{target[0]}", *target[1:]).status == 0
    monkeypatch.chdir((tmp_path / "first").rename(tmp_path / "moved"))
    assert cli(OTHER, *target).status == 0
    assert all(path.name.startswith("net.") for path in Path().iterdir())
    Path(edited).write_bytes(Path(edited).read_bytes()[:-1] + b"#")
    os.utime(edited, (1, 1))
    refused(edited, OTHER, *target)


def test_a_command_repeats_without_a_record(cli, refused, monkeypatch):
    Path("blocked").write_text("no folder can be made here")
    monkeypatch.setenv("XDG_STATE_HOME", os.path.abspath("blocked"))
    assert [cli(MODEL, "net.py").status for _ in range(2)] == [0, 0]
    refused("net.py", OTHER, "net.py")


def test_the_record_forgets_its_oldest_entries(tmp_path, monkeypatch):
    monkeypatch.setattr(overwriting, "ENTRIES_PER_FOLDER", 1)
    (new := tmp_path / "new").write_text("x")
    for number in range(600):
        overwriting.OverwriteGuard().admit(tmp_path, {tmp_path / str(number): new})
    assert 200 < len(list(Path(os.environ["XDG_STATE_HOME"]).glob("convertor/*/*/*"))) <= 256


def test_weights_that_the_user_named_or_copied_are_no_companion(cli, refused):
    cli(OTHER, "named.safetensors")
    refused("named.safetensors", MODEL, "named.py")
    shutil.copy("named.safetensors", "backup.safetensors")
    refused("backup.safetensors", OTHER, "backup.py")


def test_an_edit_stays_the_users_after_a_rewrite_in_place(cli, refused):
    cli(MODEL, "net.dot")
    assert cli("net.dot", "net.dot", "--weights", MODEL, "--softmax").status == 0
    refused("net.dot", MODEL, "net.dot")


def test_a_folder_conversion_replaces_only_its_own_results(cli, refused):
    for folder, model in (("ours", MODEL), ("theirs", OTHER)):
        Path(folder).mkdir()
        shutil.copy(model, f"{folder}/a.model")
        os.utime(f"{folder}/a.model", (1, 1))
    for source, *flags in (["ours"], ["ours", "--dtype", "float64"], ["theirs"], ["ours"]):
        assert cli(source, "out", "-t", "cntk-v1", *flags).status == 0
    # We wrote a file of this name with these very bytes, but not this one.
    refused("theirs/a.model", "ours", "theirs", "-t", "cntk-v1")


def test_force_is_a_keyword_too_and_never_replaces_an_input(tmp_path):
    (path := tmp_path / "notes.onnx").write_text(".* 0.5")
    with pytest.raises(convertor.ConvertorError, match="which the conversion reads"):
        convertor.convert(MODEL, path, svd_config=path, force=True)
    with pytest.raises(convertor.ConvertorError, match="--force"):
        convertor.save(convertor.load(MODEL), path)
    convertor.save(convertor.load(MODEL), path, force=True)
    assert convertor.load(path).format == "onnx"
