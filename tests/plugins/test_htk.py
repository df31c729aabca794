import errno
import gzip
import io
import shutil
import tracemalloc

import numpy as np
import pytest

import convertor
from convertor import ConvertorError
from convertor_htk import mlf, script
from data.helpers import ANSWERS, DATA, READER_ANSWERS, READERS, echo, outputs, written
from support import Net

FEATURES, CLASSES = ANSWERS["speech/features"], ANSWERS["speech/classes"]


@pytest.fixture
def folder(tmp_path):
    for path in [*DATA.glob("*.htk"), *DATA.glob("speech.*"), DATA / "states.txt"]:
        shutil.copy(path, tmp_path)
    return tmp_path


def score(folder):
    net = Net()
    model = net.model(net.add("Times", net.parameter("W", np.eye(15, 3, -6)), net.input("x", 15), name="y"))
    return convertor.run(model, folder / "speech.scp", labels=folder / "speech.mlf", label_names=folder / "states.txt")


def edit(path, old, new):
    assert old.encode() in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))


@pytest.mark.parametrize("chunk_bytes", [1, 1 << 20])
def test_frames_context_and_labels_are_cntks(monkeypatch, chunk_bytes):
    monkeypatch.setattr(script, "_CHUNK_BYTES", chunk_bytes)
    np.testing.assert_allclose(outputs(echo(15), DATA / "speech.scp")["y"], FEATURES, rtol=1e-6)
    accuracy = score(DATA).accuracy
    assert (accuracy.errors, accuracy.samples) == ((FEATURES[:, 6:9].argmax(axis=1) != CLASSES).sum(), 16)


def test_a_plain_path_and_a_feature_file_are_one_utterance(folder):
    (folder / "list").write_text("little.htk\n")
    for data in ("list", "little.htk"):
        np.testing.assert_array_equal(outputs(echo(15), folder / data)["y"], FEATURES[9:12])


def test_a_large_label_file_is_not_held_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(mlf, "_BYTES_IN_MEMORY", 1 << 12)
    monkeypatch.setattr("convertor.core.data_formats._BLOCK", 1 << 12)
    with (path := tmp_path / "large.mlf").open("w", encoding="utf-8") as file:
        file.write("#!MLF!#\n")
        for number in range(50):  # No utterance has its full stop.
            file.write(f'"é{number}.lab"\n')
            file.writelines(f"{frame} {frame + 1} {'é' * 500} {number + frame}\n" for frame in range(40))
    tracemalloc.start()
    try:
        with mlf.open_mlf(path, ()) as labels:
            for number in (49, 0, 20):
                assert labels.classes(f"é{number}", 40).tolist() == list(range(number, number + 40))
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 5
    finally:
        tracemalloc.stop()


def test_a_full_temporary_folder_is_named_as_the_cause(monkeypatch):
    class FullDisk(io.BytesIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(mlf, "SpooledTemporaryFile", lambda size: io.BufferedRandom(FullDisk()))
    with pytest.raises(ConvertorError, match=r"speech.mlf: cannot copy it to a temporary file: No space"):
        score(DATA)


def test_files_from_windows(folder):
    edit(folder / "speech.scp", ".../", "...\\")
    for name in ("speech.scp", "speech.mlf", "states.txt"):
        (folder / name).write_bytes(
            b"\xef\xbb\xbf" + (folder / name).read_bytes().replace(b"\n", b" \r\n\r\n").rstrip()
        )
    assert score(folder).accuracy == score(DATA).accuracy


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("speech.scp", "[5,8]", "[5,9]", "speech.scp: line 2: .* has 9 frames, so it lacks the frames 5 to 9"),
        ("speech.scp", "little", "absent", "line 3: cannot read .../absent.htk"),
        ("speech.scp", "little.htk", "speech.mlf", "line 3: .* is not an HTK file"),
        ("speech.scp", "four", "five", "line 4: .* has no labels for 'five'"),
        ("speech.scp", "[0,4]", "[0,3]", "speech.mlf: line 6: 'a/one' has labels for 5 frames, but 4"),
        ("speech.mlf", "1 3 oh", "2 3 oh", "speech.mlf: line 12: .* frame 1 comes next"),
        ("speech.mlf", "1 3 oh", "1 x oh", "speech.mlf: line 12: expected a start time"),
        ("states.txt", "ah", "eh", "speech.mlf: line 8: the state 'ah' is not in the list"),
        ("states.txt", "ah", "oh", "lists the state 'oh' twice"),
    ],
)
def test_faults_are_named_with_their_line(folder, name, old, new, message):
    edit(folder / name, old, new)
    with pytest.raises(ConvertorError, match=message):
        score(folder)


@pytest.mark.parametrize("name", ["speech.scp", "speech.mlf", "states.txt"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: gzip.compress(text, mtime=0), "it is a gzip archive"),
        (lambda text: text.decode().encode("utf-16"), "hint: .*save it as UTF-8"),
        (lambda text: text + b"\ncaf\xe9\n", "hint: .*save it as UTF-8"),
    ],
)
def test_a_file_that_is_not_text_is_named_with_the_cause(folder, name, change, message):
    (folder / name).write_bytes(change((folder / name).read_bytes()))
    with pytest.raises(ConvertorError, match=f"(?s){name}: .*{message}"):
        score(folder)


@pytest.mark.parametrize("size", [0, 11, 100])
def test_a_cut_feature_file(folder, size):
    (folder / "archive.htk").write_bytes((DATA / "archive.htk").read_bytes()[:size])
    with pytest.raises(ConvertorError, match=r"speech.scp: line 1: .*archive.htk is cut short"):
        score(folder)


def test_an_input_must_take_an_odd_number_of_frames():
    with pytest.raises(ConvertorError, match="no odd number of them makes 12"):
        convertor.run(echo(12), DATA / "speech.scp")


def test_several_streams_with_uneven_context_are_cntks():
    scripts = {
        "past": (DATA / "speech.scp", {"contextWindow": "3:0"}, 12),
        "future": (READERS / "reversed.scp", {"contextWindow": (1, 2)}, 12),
        "speaker": (READERS / "speakers.scp", {"expandToUtterance": "true"}, 3),
    }
    files = [
        convertor.DataFile(path, None, own, streams={name: "features"}) for name, (path, own, _) in scripts.items()
    ]
    [chunk] = convertor.read_data(files, shapes={name: [size] for name, (*_, size) in scripts.items()})
    for name in scripts:
        np.testing.assert_allclose(chunk[name].values, READER_ANSWERS[f"htk/{name}"], rtol=1e-6)


def test_a_prefix_goes_in_front_of_each_path(tmp_path):
    results = outputs(echo(15), written(tmp_path, "one=archive.htk[0,4]\n"), reader={"prefixPathInSCP": str(DATA)})
    np.testing.assert_array_equal(results["y"], ANSWERS["speech/features"][:5])


@pytest.mark.parametrize(
    ("reader", "message"),
    [
        ("contextWindow=4", "an odd number"),
        ("contextWindow=1:0", "2 frames"),
        ("expandToUtterance=1", "takes one frame"),
    ],
)
def test_settings_that_do_not_fit(reader, message):
    with pytest.raises(ConvertorError, match=message):
        convertor.run(echo(9), DATA / "speech.scp", reader=reader)


@pytest.mark.parametrize("listed", ["FEATS\\A.htk", ".../Feats/a.HTK", "D:\\old\\FEATS\\a.htk"])
def test_a_list_from_windows_may_have_another_letter_case(tmp_path, listed):
    (tmp_path / "feats").mkdir()
    source = convertor.DataSource(path=tmp_path / "list.scp")
    assert written(tmp_path, "", "feats/a.htk").samefile(source.locate(listed))
