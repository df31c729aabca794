"""The image reader's settings, in NumPy and with --image-input, against the bytes that CNTK gave."""

import shutil

import numpy as np
import pytest
from PIL import Image

import convertor
from convertor import ConvertorError, DataFile
from data.helpers import ANSWERS, DATA, READER_ANSWERS, READERS, echo, outputs, written
from support import run_onnx

MAP, PATHS = DATA / "map.txt", sorted(DATA.glob("pictures/*"))
SETTINGS = [name for name in READER_ANSWERS if "=" in name]
INEXACT = [each for each in SETTINGS if "lanczos" in each or "areaRatio" in each]


def from_graph(path, images):
    return np.concatenate([run_onnx(path, {"x": each[None]})["y"] for each in images])


@pytest.mark.parametrize("settings", SETTINGS)
def test_the_reader_gives_what_cntk_gave(settings):
    expected = READER_ANSWERS[settings]
    np.testing.assert_array_equal(outputs(echo(*expected.shape[1:]), MAP, reader=settings)["y"], expected)


@pytest.mark.parametrize("settings", [each for each in SETTINGS if each not in INEXACT])
def test_the_graph_gives_what_cntk_gave(tmp_path, settings):
    expected, images = READER_ANSWERS[settings], [np.asarray(Image.open(path)) for path in PATHS]
    convertor.save(echo(*expected.shape[1:]), tmp_path / "m.onnx", image_input=True, reader=settings)
    np.testing.assert_array_equal(from_graph(tmp_path / "m.onnx", images), expected)


@pytest.mark.parametrize("settings", ["interpolations=lanczos", "areaRatio=0.5", "interpolation=cubic"])
def test_the_graph_refuses_the_rest(tmp_path, settings):
    with pytest.raises(ConvertorError, match=settings.partition("=")[0]):
        convertor.save(echo(3, 8, 8), tmp_path / "m.onnx", image_input=True, reader=settings)


@pytest.mark.parametrize("data", [None, MAP])
def test_verify_uses_the_settings(tmp_path, data):
    options = {"image_input": True, "reader": "interpolations=cubic,scaleMode=pad,cropSize=9", "opset": 7}
    assert convertor.save(echo(3, 8, 8), tmp_path / "m.onnx", verify=True, data=data, **options).comparison


@pytest.mark.parametrize(("side", "ratio", "kept"), [(15, 0.5, 7), (10, 0.7, 6), (10, 0.8, 8), (13, 0.875, 11)])
def test_the_old_crop_ratio_truncates_a_product_with_a_float32(tmp_path, side, ratio, kept):
    pixels, start = np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8), (side - kept) // 2
    expected, model = pixels[None, start : start + kept, start : start + kept, ::-1], echo(kept, kept, 3)
    Image.fromarray(pixels).save(tmp_path / "a.bmp")
    np.testing.assert_array_equal(outputs(model, tmp_path / "a.bmp", reader={"cropRatio": ratio})["y"], expected)
    convertor.save(model, tmp_path / "m.onnx", image_input=True, reader=f"cropRatio={ratio}:1")
    np.testing.assert_array_equal(from_graph(tmp_path / "m.onnx", [pixels]), expected)


def test_the_crop_flag_overrides_the_readers():
    results = outputs(echo(3, 6, 10), DataFile(MAP, options={"cropSize": 4}), crop=0.7)
    np.testing.assert_array_equal(results["y"], ANSWERS["pictures/0.7"])


def test_the_readers_sizes_shape_a_flat_input():
    results = outputs(echo(180), MAP, reader="width=5,height=12,channels=3,mbFormat=nhwc")
    np.testing.assert_array_equal(results["y"], ANSWERS["pictures/0"].transpose(0, 2, 3, 1).reshape(-1, 180))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("cropType=multiview10", "only the centre"),
        ("hflip=true", "at random"),
        ("aspectRatio=0.75:1", "at random"),
        ("sideRatio=0.5:1,jitterType=uniRatio", "is random"),
        ("sideRatio=0.5,cropRatio=0.5", "sideRatio and cropRatio cannot be used together"),
        ("cropRatio=224", "cropRatio cannot be 224"),
        ("cropSize=big", "cropSize cannot be 'big'"),
        ("padValue=-2", "padValue cannot be -2"),
        ("width=9", "width=9, but input 'x' takes images of 5 x 12"),
        ("scaleMode=pad", "an image of 37 x 45 pixels to 10 x 12, and cannot pad that to 5 x 12"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(ConvertorError, match=message):
        convertor.run(echo(3, 12, 5), MAP, reader=settings)


@pytest.mark.parametrize("key", ["", "a.png\t", "7\t"])
def test_base64_with_and_without_keys(tmp_path, key):
    lines = [key + line.partition("\t")[2] for line in (READERS / "base64.txt").read_text().splitlines()]
    path = written(tmp_path, "\r\n".join(lines))
    np.testing.assert_array_equal(outputs(echo(3, 5, 6), path)["y"], READER_ANSWERS["base64"])
    assert next(convertor.read_data(path, labels="label"))["label"].values.tolist() == [2, 4]


@pytest.mark.parametrize(
    ("line", "message"), [("1\tQk!", "not in base64"), ("1\tQUJD", "not an image"), ("1", "a class")]
)
def test_a_bad_base64_line_is_named(tmp_path, line, message):
    with pytest.raises(ConvertorError, match=f"data: line 3: .*{message}"):
        convertor.run(echo(3, 5, 6), written(tmp_path, (READERS / "base64.txt").read_text() + line))


@pytest.mark.parametrize("old", ["Q:\\Data\\", "/no/such/folder/"])
def test_a_list_finds_the_files_that_moved_with_it(tmp_path, old):
    shutil.copytree(DATA / "pictures", tmp_path / "pictures")
    shutil.copy(PATHS[1], tmp_path / "0.bmp")
    path = written(tmp_path, "".join(f"{old}pictures/{each.name}\t0\n" for each in PATHS))
    results = outputs(echo(3, 12, 5), path, report=(report := convertor.Report()))
    np.testing.assert_array_equal(results["y"], ANSWERS["pictures/0"])
    assert sum("is not on this machine" in note for note in report.notes) == 1


@pytest.mark.parametrize(
    ("listed", "message"),
    [
        (["Q:/d/pictures/0.bmp", "Q:/d/dogs/9.bmp"], "cannot read"),
        (["Q:/cats/9.bmp", "Q:/dogs/9.bmp"], "cannot be both"),
    ],
)
def test_a_file_of_the_same_name_is_not_taken_for_a_moved_one(tmp_path, listed, message):
    shutil.copytree(DATA / "pictures", tmp_path / "pictures")
    shutil.copy(PATHS[0], tmp_path / "9.bmp")
    with pytest.raises(ConvertorError, match=f"line 2: .*{message}"):
        convertor.run(echo(3, 12, 5), written(tmp_path, "".join(f"{each}\t0\n" for each in listed)))
