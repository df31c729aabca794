"""Images as data, and --image-input. Both must give the very bytes that CNTK's image reader gave."""

import os
import shutil
import struct
import zipfile

import numpy as np
import pytest
from PIL import Image

import convertor
from convertor import ConvertorError
from convertor.passes import image_scaling
from data.helpers import ANSWERS, DATA, TAGGER, echo, outputs, written
from support import CNTK, Net, run_onnx

MAP, PATHS = DATA / "map.txt", sorted(DATA.glob("pictures/*"))
PIXELS = [np.asarray(Image.open(path)) for path in PATHS]
UNCROPPED = ANSWERS["pictures/0"]


def from_graph(path):
    return np.concatenate([run_onnx(path, {"x": np.stack([each, each])})["y"][1:] for each in PIXELS])


@pytest.mark.parametrize("crop", [1, 0.7, 0.9, 0, 0.875])
@pytest.mark.parametrize("channels_last", [False, True])
def test_the_reader_and_the_graph_give_what_cntk_gave(tmp_path, crop, channels_last):
    expected = ANSWERS[f"pictures/{crop}"].transpose((0, 2, 3, 1) if channels_last else (0, 1, 2, 3))
    model, options = echo(*expected.shape[1:]), {"crop": crop, "mean": DATA / "mean.xml" if crop == 1 else None}
    np.testing.assert_array_equal(outputs(model, MAP, **options)["y"], expected)
    convertor.save(model, tmp_path / "m.onnx", image_input=True, **options)
    np.testing.assert_array_equal(from_graph(tmp_path / "m.onnx"), expected)
    np.testing.assert_array_equal(outputs(tmp_path / "m.onnx", MAP)["y"], expected)


@pytest.mark.parametrize("options", [{"opset": 7}, {"dtype": "float16"}, {"dtype": "float64"}, {"dims": {"batch": 2}}])
def test_image_input_on_an_onnx_source_with_other_flags(tmp_path, options):
    convertor.save(echo(3, 12, 5), tmp_path / "in.onnx")
    convertor.convert(tmp_path / "in.onnx", tmp_path / "m.onnx", image_input=True, crop=0, mean="1,2,3", **options)
    np.testing.assert_array_equal(from_graph(tmp_path / "m.onnx"), UNCROPPED - np.reshape([1, 2, 3], (3, 1, 1)))


def test_nothing_is_cropped_unless_asked(tmp_path):
    model, path = echo(3, 12, 5), tmp_path / "m.onnx"
    np.testing.assert_array_equal(outputs(model, MAP)["y"], UNCROPPED)
    np.testing.assert_array_equal(convertor.evaluate(model, MAP)["y"], UNCROPPED)
    assert convertor.save(model, path, image_input=True, verify=True).comparison
    np.testing.assert_array_equal(from_graph(path), UNCROPPED)
    assert convertor.compare(model, path, data=MAP)
    assert not convertor.compare(model, path, data=MAP, crop=1)


def test_calibration_sees_whole_images(tmp_path):
    net, weights = Net(), np.random.default_rng(0).normal(size=(3, 12, 5, 40))
    model = net.model(net.add("Times", net.parameter("W", weights), net.input("x", 3, 12, 5), name="y"))

    def calibrated(data, **options):
        convertor.save(model, tmp_path / "m.onnx", svd=0.1, calibrate=data, **options)
        return run_onnx(tmp_path / "m.onnx", {"x": UNCROPPED.astype(np.float32)})["y"]

    expected = calibrated({"x": UNCROPPED})
    assert np.allclose(calibrated(MAP), expected, atol=0.1)
    assert not np.allclose(calibrated(MAP, crop=1), expected, atol=0.1)


def test_an_array_of_bytes_counts_as_images():
    results = outputs(echo(3, 12, 5), {"x": PIXELS[2][None]}, crop=0)
    np.testing.assert_array_equal(results["y"], UNCROPPED[2:3])
    with pytest.raises(ConvertorError, match="apply only to images"):
        convertor.run(echo(3, 12, 5), {"x": UNCROPPED}, mean=100)


def test_a_mean_for_an_export_that_preprocesses_gets_a_warning(tmp_path):
    convertor.save(echo(3, 8, 8), tmp_path / "m.onnx", image_input=True)
    convertor.run(tmp_path / "m.onnx", MAP, mean=100, report=(report := convertor.Report()))
    assert report.warnings == ["--mean and --crop have no effect: the model does its own preprocessing"]


def test_dim_fixes_the_size_of_the_images(tmp_path):
    report = convertor.save(echo(3, 8, 8), tmp_path / "m.onnx", image_input=True, dims={"height": 20, "width": 30})
    assert report.inputs == [convertor.Port("x", "uint8", ("batch", 20, 30, 3))]


@pytest.mark.parametrize("data", [{}, {"data": MAP, "labels": "label"}])
def test_verify_checks_the_preprocessing(tmp_path, monkeypatch, data):
    options = {"image_input": True, "crop": 0.8, "mean": 100, "verify": True, **data}
    assert convertor.convert(CNTK / "digits_cnn.model", tmp_path / "m.onnx", **options).comparison
    monkeypatch.setattr(image_scaling, "GREY_WEIGHTS", image_scaling.GREY_WEIGHTS[::-1])
    with pytest.raises(ConvertorError, match="differs from its source"):
        convertor.convert(CNTK / "digits_cnn.model", tmp_path / "m.onnx", **options)


@pytest.mark.parametrize(
    ("source", "target", "options", "message"),
    [
        (TAGGER, "m.onnx", {}, "exactly one input that is an image"),
        (CNTK / "digits_cnn.model", "m.dnn", {}, "only when ONNX or PyTorch is written"),
        (CNTK / "digits_cnn.model", "m.onnx", {"mean": DATA / "mean.xml"}, r"\[8, 8, 3\], but .* \[12, 12, 1\]"),
        (CNTK / "digits_cnn.model", "m.onnx", {"mean": MAP}, "map.txt: it is not a mean image"),
        (CNTK / "digits_cnn.model", "m.onnx", {"crop": 224}, "--crop cannot be 224"),
    ],
)
def test_image_input_refusals(tmp_path, source, target, options, message):
    with pytest.raises(ConvertorError, match=message):
        convertor.convert(source, tmp_path / target, image_input=True, **options)


def test_a_map_file_as_people_have_it(tmp_path):
    (tmp_path / "my images").mkdir()
    shutil.copy(PATHS[0], tmp_path / "my images" / "a 1.bmp")
    Image.fromarray(PIXELS[1]).convert("RGBA").save(tmp_path / "b.png")
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.write(PATHS[2], "in/c.bmp")
    text = f'\ufeff...\\my images\\a 1.bmp  0\r\n\r\nkey\tb.png\t1 \r\nall.zip@/in/c.bmp\t2\r\n"{PATHS[3]}",3.0'
    result = convertor.run(echo(3, 12, 5), written(tmp_path, text), crop=0, labels="label", keep_outputs=True)
    np.testing.assert_array_equal(result.outputs["y"], UNCROPPED[:4])
    assert result.accuracy.samples == 4


def test_a_folder_has_its_classes_in_subfolders(tmp_path):
    for name, corner in (("left", (0, 0)), ("right", (0, 3))):
        (tmp_path / name).mkdir()
        pixels = np.zeros((4, 4), np.uint16)
        pixels[corner] = 0x1234
        Image.fromarray(pixels).save(tmp_path / name / "a.PNG")
    names, predictions = ["left", "1", "2", "right", *map(str, range(4, 16))], []
    result = convertor.run(echo(16), tmp_path, labels="label", label_names=names, on_prediction=predictions.append)
    assert [(each.name, each.values) for each in predictions] == [("left/a.PNG", ["left"]), ("right/a.PNG", ["right"])]
    assert result.accuracy.errors == 0
    assert convertor.evaluate(echo(16), tmp_path / "left" / "a.PNG")["y"].max() == 0x12


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("absent.png\t0", "cannot read the image absent.png"),
        ("data\t0", "data is not an image"),
        ("cut.bmp\t0", "cannot read the image cut.bmp"),
        (f"{PATHS[2]}\t0", "more than the limit of 1,000 pixels"),
        (f"{PATHS[0]}\tcat", "the class 'cat' is neither a number"),
        (f"{PATHS[0]}\t192", "has the class 192, but the output 'y' has the classes 0 to 191"),
    ],
)
def test_a_bad_line_is_named(tmp_path, monkeypatch, line, message):
    monkeypatch.setattr("convertor_images.pixels.MOST_PIXELS", 1000)
    written(tmp_path, PATHS[1].read_bytes()[:200], "cut.bmp")
    with pytest.raises(ConvertorError, match=f"data: line 2: .*{message}"):
        convertor.run(echo(3, 8, 8), written(tmp_path, f"{PATHS[0]}\t0\n{line}\n"), labels="label")


def read_folder(folder):
    names, report = [], convertor.Report()
    convertor.run(echo(16), folder, on_prediction=lambda each: names.append(each.name), report=report)
    return names, report.warnings


def test_a_folder_leaves_nothing_out_in_silence(tmp_path):
    images = ["a.jfif", "b.DIB", "c.jpe", "d", "e.dat"]
    for name in (*images, ".hidden.png", "._a.jfif", "Thumbs.db"):
        shutil.copy(PATHS[0], tmp_path / name)
    written(tmp_path, "words", "notes.txt")
    assert read_folder(tmp_path) == (
        images,
        [f"{tmp_path}: left out, as hidden or not an image: .hidden.png, notes.txt"],
    )
    written(tmp_path, b"\0\0\0\x18ftypheic", "phone.heic")
    with pytest.raises(ConvertorError, match=r"phone\.heic is not an image in one of the formats"):
        read_folder(tmp_path)


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")
def test_links_are_followed_but_not_in_a_circle(tmp_path):
    for name in ("set", "elsewhere"):
        (tmp_path / name).mkdir()
    shutil.copy(PATHS[0], tmp_path / "elsewhere/a.bmp")
    (tmp_path / "set/7").symlink_to("../elsewhere")
    (tmp_path / "elsewhere/back").symlink_to("../set")
    assert read_folder(tmp_path / "set")[0] == ["7/a.bmp"]
    (tmp_path / "set/8").symlink_to("../unmounted")
    with pytest.raises(ConvertorError, match=r"8 is a link to \.\./unmounted, which does not exist"):
        read_folder(tmp_path / "set")


def plain(mode, colour, ending, **options):
    return lambda path: Image.new(mode, (4, 4), colour).save(path, ending, **options)


def bmp_of_16_bits(path):
    header = struct.pack("<IHHIIiiHH24x", 86, 0, 0, 54, 40, 4, 4, 1, 16)
    path.write_bytes(b"BM" + header + b"\xff\x7f" * 16)


@pytest.mark.parametrize(
    ("save", "rgb"),
    [
        (plain("RGBA", (200, 100, 50, 51), "PNG"), [200, 100, 50]),
        (plain("RGBA", (200, 100, 50, 51), "TIFF"), [40, 20, 10]),
        (plain("LA", (90, 0), "PNG"), [90] * 3),
        (plain("P", (200, 100, 50), "PNG", transparency=0), [200, 100, 50]),
        (plain("1", 1, "TIFF"), [255] * 3),
        (plain("I;16", 0x1234, "TIFF"), [0x12] * 3),
        (plain("I;16", 0x1234, "TIFF", tiffinfo={262: 0}), [255 - 0x12] * 3),
        (plain("CMYK", (0, 255, 100, 55), "JPEG", quality=100), [200, 1, 122]),
        (plain("CMYK", (0, 255, 100, 55), "TIFF"), [200, 0, 122]),
        (lambda path: path.write_bytes(b"P5 4 4 65535 " + b"\x12\x34" * 16), [0x12] * 3),
        (lambda path: path.write_bytes(b"P2 4 4 15 " + b"15 " * 16), [255] * 3),
        (bmp_of_16_bits, [248] * 3),
    ],
)
def test_every_kind_of_pixel_becomes_the_bytes_that_opencv_makes_of_it(tmp_path, save, rgb):
    save(tmp_path / "image")
    assert convertor.evaluate(echo(3, 4, 4), tmp_path / "image")["y"][0, ::-1, 0, 0].tolist() == rgb


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (plain("F", 0.5, "TIFF"), "floating-point or signed"),
        (plain("I", 200, "TIFF"), "floating-point or signed"),
        (plain("RGB", 0, "TIFF", tiffinfo={274: 6}), "turned or mirrored"),
        (plain("LAB", 0, "TIFF"), "Lab colours"),
        (lambda path: path.write_bytes(b"P5 4 4 15 " + bytes(16)), "maximum value 15"),
    ],
)
def test_an_image_that_would_be_misread_is_refused(tmp_path, save, message):
    save(tmp_path / "image")
    with pytest.raises(ConvertorError, match=message):
        convertor.run(echo(3, 4, 4), tmp_path / "image")


@pytest.mark.parametrize(("listed", "is_turned"), [("a.jpg", True), ("all.zip@/a.jpg", False), ("a.png", False)])
def test_only_a_jpeg_file_follows_its_exif_orientation(tmp_path, listed, is_turned):
    pixels, exif = np.repeat([[255, 0]] * 16, 8, axis=1).astype(np.uint8), Image.Exif()
    exif[274] = 3
    for name in ("a.jpg", "a.png"):
        Image.fromarray(pixels).save(tmp_path / name, exif=exif)
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.write(tmp_path / "a.jpg", "a.jpg")
    result = outputs(echo(16, 16), written(tmp_path, f"{listed}\t0"))["y"][0]
    np.testing.assert_allclose(result, pixels[:, ::-1] if is_turned else pixels, atol=2)
