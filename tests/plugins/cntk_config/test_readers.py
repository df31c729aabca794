"""Each reader's config, run to the end. `answers.npz` has what CNTK's readers gave."""

import numpy as np
import pytest

import convertor
from convertor import ConvertorError
from data.helpers import ANSWERS, DATA, READER_ANSWERS, echo, written
from plugins.cntk_config.helpers import INPUT, opened

SCALE = "{type=Scale;width=8;height=8;channels=3}"
HTK = "x=[dim=3;contextWindow=2:2;scpFile=$d$/speech.scp]"
MLF = "y=[mlfFile=$d$/speech.mlf;labelMappingFile=$d$/states.txt;labelDim=3]"


def command(reader, action="test"):
    return f'd="{DATA}"\nTest=[action={action}\nreader=[{reader}]]'


def images(*transforms, more=""):
    streams = f"x={{transforms=({':'.join(transforms)})}};y={{labelDim=5}}"
    return f"deserializers=({{type=ImageDeserializer;file=$d$/map.txt;{more};input={{{streams}}}}})"


def old_images(settings):
    return f"readerType=ImageReader;file=$d$/map.txt;x=[width=8;height=8;channels=3;{settings}];y=[labelDim=5]"


def outputs(folder, reader, model, /, **options):
    config = written(folder, command(reader), "a.cntk")
    return convertor.run(model, config=config, keep_outputs=True, **options).outputs


@pytest.mark.parametrize(
    ("reader", "options", "answer"),
    [
        (images("{type=Crop;sideRatio=1}", SCALE, "{type=Mean;meanFile=$d$/mean.xml}", "{type=Transpose}"), {}, 1),
        (images("{type=Crop;sideRatio=0.9:1}", SCALE, "{type=Color}", "{type=Transpose}"), {}, 0.9),
        (old_images("cropType=Center;sideRatio=1;meanFile=$d$/mean.xml"), {}, 1),
        ("sideRatio=0.9;" + old_images(""), {}, 0.9),
        ("meanFile=gone;" + images("{type=Crop;sideRatio=0.9}", SCALE, "{type=Mean}", "{type=Transpose}"), {}, 0.9),
        (old_images("cropType=RandomArea;areaRatio=0.1:1;meanFile=gone"), {"crop": 0.9, "mean": 0}, 0.9),
        (old_images("cropSize=3;interpolations=area"), {"reader": "sideRatio=0.9,interpolations=linear"}, 0.9),
    ],
)
def test_images(tmp_path, reader, options, answer):
    pytest.importorskip("PIL")
    found = outputs(tmp_path, reader, echo(3, 8, 8), **options)["y"]
    np.testing.assert_allclose(found, ANSWERS[f"pictures/{answer}"], atol=1e-4)


def test_images_without_a_transpose_keep_their_channels_last(tmp_path):
    pytest.importorskip("PIL")
    found = outputs(tmp_path, images("{type=Crop;sideRatio=0.9}", SCALE), echo(192))["y"]
    np.testing.assert_array_equal(found.reshape(-1, 8, 8, 3), ANSWERS["pictures/0.9"].transpose(0, 2, 3, 1))


def test_training_images_are_read_without_their_random_changes(tmp_path):
    reader = old_images("cropType=RandomSide;sideRatio=0.5:0.9;jitterType=UniRatio;hflip=true;contrastRadius=0.4")
    config = opened(tmp_path, command(reader, "train"), report=(report := convertor.Report()))
    assert config.data(training=True).job.files[0].options["sideRatio"] == "0.9"
    assert "without the random cropType, hflip, sideRatio, contrastRadius" in report.warnings[0]


SPEECH_READERS = [
    f"readerType=HTKMLFReader;frameMode=true;{MLF};{HTK}",
    f"deserializers=([type=HTKMLFDeserializer;input=[{MLF}]]:[type=HTKFeatureDeserializer;input=[{HTK}]])",
    f"readers=one:one;one=[readerType=HTKDeserializers;{HTK};{MLF};unused=[mlfFile=gone;labelDim=9]]",
]


@pytest.mark.parametrize("reader", SPEECH_READERS)
def test_htk(tmp_path, reader):
    result = convertor.run(echo(15), config=written(tmp_path, command(reader), "a.cntk"), keep_outputs=True)
    np.testing.assert_allclose(result.outputs["y"], ANSWERS["speech/features"], rtol=1e-5)
    assert result.accuracy is None  # The labels have another size than the output.


def accuracy(folder, reader, model):
    found = convertor.run(model, config=written(folder, command(reader), "a.cntk")).accuracy
    return found.errors, found.samples


@pytest.mark.parametrize(("renaming", "name"), [("", "sparse"), ("input=[x=[alias=sparse]]", "x")])
def test_the_binary_format(tmp_path, renaming, name):
    reader = f"readerType=CNTKBinaryReader;file=$d$/../readers/float.cbf;{renaming}"
    np.testing.assert_array_equal(outputs(tmp_path, reader, echo(5, name=name))["y"], READER_ANSWERS["cbf/sparse"])


def test_a_table(tmp_path):
    written(tmp_path, "9;0,5;1,5;yes\n9;2,5;1,5;yes\n9;2,5;1,5;no\n", "rows.txt")
    written(tmp_path, "no\nyes\n", "names.txt")
    reader = """readerType=UCIFastReader;file=rows.txt;customDelimiter=";";customDecimalPoint=","
        x=[start=1;dim=2];l=[start=3;dim=1;labelDim=2;labelMappingFile=names.txt]"""
    assert accuracy(tmp_path, reader, echo(2)) == (1, 3)
    predictions = []
    convertor.run(echo(2), config=tmp_path / "a.cntk", labels="", on_prediction=predictions.append)
    assert [each.values[0] for each in predictions] == ["yes", "no", "no"]


def test_a_table_of_regression_targets(tmp_path):
    written(tmp_path, "1 2 4 5\n", "rows.txt")
    reader = "readerType=UCIFastReader;file=rows.txt;x=[dim=2];l=[start=2;dim=2;labelType=Regression]"
    assert convertor.run(echo(2), config=written(tmp_path, command(reader), "a.cntk")).accuracy.rmse == 3


@pytest.mark.parametrize("words", ["a\nb\n</s>\n", None])
def test_sentences(tmp_path, words):
    written(tmp_path, "</s> a a b </s>\n", "text.txt")
    written(tmp_path, "0 2 a 0\n1 1 b 0\n2 2 </s> 0\n", "classes.txt")
    if words:
        written(tmp_path, words, "words.txt")
    reader = """readerType=LMSequenceReader;file=text.txt;wordclass=classes.txt;features=[dim=0]
        labels=[labelType=NextWord;labelDim=3];labelIn=[labelDim=3;labelMappingFile=words.txt;endSequence="</s>"]"""
    assert accuracy(tmp_path, reader, echo(3, name="features")) == (3, 4)


def test_kaldi(tmp_path):
    features = written(tmp_path, "one  [\n 1 2\n 4 3 ]\ntwo  [\n 1 2 ]\nthree  [\n 1 2 ]\n", "feats.ark")
    written(tmp_path, f"ark:{features}\n", "train.feats")
    alignments = written(tmp_path, "one 1 1\ntwo 1\n", "ali.txt")
    written(tmp_path, f"ark:{alignments}\n", "train.labels")
    written(tmp_path, "one 2\ntwo 1\n", "train.counts")
    written(tmp_path, "0\n1\n", "mapping")
    reader = """readerType=Kaldi2Reader;labels=[mlfFile=train.labels;labelDim=2;labelMappingFile=mapping]
        x=[dim=2;scpFile=train.counts;rx=train.feats;featureTransform=NO_FEATURE_TRANSFORM]"""
    assert accuracy(tmp_path, reader, echo(2)) == (1, 3)


def test_a_second_set_of_htk_labels(tmp_path):
    reader = f"readerType=HTKMLFReader;x=[dim=3;scpFile=$d$/speech.scp];other=[mlfFile=gone;labelDim=9];{MLF}"
    config = written(tmp_path, command(reader), "a.cntk")
    predicted = ANSWERS["speech/features"][:, 6:9].argmax(axis=1)
    assert convertor.run(echo(3), config=config).accuracy.errors == (predicted != ANSWERS["speech/classes"]).sum()


def test_features_and_labels_in_two_files(tmp_path):
    written(tmp_path, "|a 1 2\n|a 4 3\n|a 5 6\n", "a.ctf")
    written(tmp_path, "7 |b 1:1\n7 |b 1:1\n7 |b 1:1\n", "b.ctf")
    text = "type=CNTKTextFormatDeserializer"
    reader = (
        f"deserializers=({{{text};file=a.ctf;input={{x={{alias=a;dim=2;format=dense}}}}}}:"
        f"{{{text};file=b.ctf;skipSequenceIds=true;input={{l={{alias=b;dim=2;format=sparse}}}}}})"
    )
    assert accuracy(tmp_path, reader, echo(2)) == (1, 3)


@pytest.mark.parametrize(
    ("reader", "name"),
    [
        ("readerType=LUSequenceReader", "readerType"),
        ("deserializers=({type=Mine;module=evil.dll})", "type"),
        (f"minibatchMode=Full;file=a;{INPUT}", "minibatchMode"),
        (old_images("cropType=MultiView10"), "cropType"),
        (old_images("cropType=RandomSide;sideRatio=0.9"), "cropType"),
        (old_images("hflip=true"), "hflip"),
        (old_images("sideRatio=0.5:0.9;jitterType=uniRatio"), "sideRatio"),
        (old_images("aspectRatio=0.75"), "aspectRatio"),
        (old_images("brightnessRadius=0.2"), "brightnessRadius"),
        (old_images("intensityFile=a;intensityStdDev=0.1"), "intensityStdDev"),
        (old_images("interpolations=linear:cubic"), "interpolations"),
        (images(SCALE, "{type=Crop;sideRatio=0.5}"), "type"),
        (images(SCALE, "{type=Blur}"), "type"),
        (images(SCALE, more="multiViewCrop=true"), "multiViewCrop"),
        (images(SCALE, more="grayscale=true"), "grayscale"),
        (f"readerType=HTKMLFReader;maxUtteranceLength=5;{HTK}", "maxUtteranceLength"),
        (f"readerType=HTKMLFReader;labelToTargetMappingFile=a;{HTK};{MLF}", "labelToTargetMappingFile"),
        (f"readerType=HTKMLFReader;{HTK};y=[mlfFileList=a]", "mlfFileList"),
        ("readerType=Kaldi2Reader;x=[dim=3;scpFile=a;rx=b;featureTransform=c.nnet]", "featureTransform"),
    ],
)
def test_a_setting_that_would_change_the_numbers_is_refused(tmp_path, reader, name):
    with pytest.raises(ConvertorError, match=f"a.cntk, line 3: {name} = .* is not supported"):
        opened(tmp_path, command(reader)).data(training=False)


@pytest.mark.parametrize(
    ("reader", "samples"),
    [
        (f"file=a.ctf;{INPUT}", 3),
        ("readerType=UCIFastReader;file=rows.txt;x=[dim=2];l=[start=2;labelDim=2]", 2),
        (f"readerType=HTKMLFReader;{HTK};{MLF}", len(ANSWERS["speech/classes"])),
        (old_images(""), len(ANSWERS["pictures/1"])),
    ],
)
def test_an_epoch_size_must_be_that_of_the_data(tmp_path, reader, samples):
    written(tmp_path, "0 |x 1 2\n0 |x 1 2\n1 |x 3 4\n", "a.ctf")
    written(tmp_path, "1 2 0\n3 4 1\n", "rows.txt")
    text = "epochSize=$n$\n" + command(reader)
    for size in (samples - 1, samples + 1):
        with pytest.raises(ConvertorError, match=r"(?s)line 1: epochSize = .* --set Test=\[epochSize=0\]"):
            opened(tmp_path, text, f"n={size}").data(training=False)
    for setting in (f"n={samples}", "Test=[epochSize=0]"):
        assert opened(tmp_path, text, setting).data(training=False).job.files


@pytest.mark.parametrize(("action", "is_cut"), [("test", True), ("write", False)])
def test_a_write_command_reads_whole_sequences(tmp_path, action, is_cut):
    config = opened(tmp_path, command(f"readerType=HTKMLFReader;frameMode=true;{HTK}", action))
    assert bool(config.data(training=False).cuts_sequences) == is_cut


def test_a_dummy_stream_is_not_the_labels(tmp_path):
    written(tmp_path, "|x 1 2 |y 0 1 |ignored 1 0\n", "a.ctf")
    assert accuracy(tmp_path, "file=a.ctf;input=[x=[dim=2];ignored=[dim=2];y=[dim=2]]", echo(2)) == (0, 1)


def test_the_first_htk_stream_in_the_alphabet_gives_the_order(tmp_path):
    reader = "readerType=HTKMLFReader;B=[dim=3;scpFile=b.scp];a=[dim=3;scpFile=a.scp]"
    files = opened(tmp_path, command(reader)).data(training=False).job.files
    assert [file.path.name for file in files] == ["a.scp", "b.scp"]
