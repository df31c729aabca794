"""Turns each of CNTK's readers and deserializers into data files, with their options and streams."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from functools import partial

from convertor import DataFile, Samples, read_data
from convertor_cntk_config.blocks import Block, Setting
from convertor_cntk_config.images import add_image_deserializer, add_image_reader
from convertor_cntk_config.job import Job
from convertor_cntk_config.speech import add_speech_streams

Adder = Callable[[Job, Block], None]


def add_reader(job: Job, reader: Block) -> None:
    if names := reader.get("readers"):
        for name in dict.fromkeys(item.text for item, _ in names.items()):
            _add_one(job, reader.block(reader.require(name)))
    else:
        _add_one(job, reader)
    if not job.files:
        raise reader.error("names no data file")


def _add_one(job: Job, reader: Block) -> None:
    job.refuse_in_tests(reader, "minibatchMode", "the last samples are not dropped", lambda it: it.is_one_of("full"))
    if (frames := job.optional(reader, "frameMode")) and frames.boolean():
        job.cuts_sequences = f"{frames.place}: {frames.name} = {frames.text}"
    if deserializers := reader.get("deserializers"):
        typed = [(each.require("type"), each) for each in deserializers.blocks()]
        for type, block in sorted(typed, key=lambda pair: "mlf" in pair[0].text.casefold()):
            _chosen(type, _DESERIALIZERS)(job, block)
    elif reader_type := reader.get("readerType"):
        _chosen(reader_type, _READERS)(job, reader)
    else:
        _add_text(job, reader)


def _chosen(type: Setting, known: dict[str, Adder]) -> Adder:
    for name, add in known.items():
        if type.is_one_of(name):
            return add
    raise type.refusal("its data cannot be read", f"these can: {', '.join(each for each in known if '.' not in each)}")


def _add_text(job: Job, reader: Block) -> None:
    options = job.switches(reader, "skipSequenceIds")
    inputs = reader.block(reader.require("input")).children()
    if not inputs:
        raise reader.error("has no stream in its input block")
    sizes = {each.name: each.require("dim").integer(1) for each in inputs}
    sparse = {each.name: sizes[each.name] for each in inputs if (it := each.own("format")) and it.is_one_of("sparse")}
    job.files.append(DataFile(job.data_path(reader, "file"), "ctf", options, streams=_aliases(inputs), sizes=sparse))
    job.label_sizes |= sizes


def _add_binary(job: Job, reader: Block) -> None:
    """The file has its streams' names and sizes, so `input` only renames some."""
    inputs = reader.own("input")
    aliases = _aliases(reader.block(inputs).children()) if inputs else {}
    path = job.data_path(reader, "file")
    if os.path.isfile(path):
        first = next(read_data(DataFile(path, "cbf")))
        aliases |= {name: name for name in first if name not in aliases.values()}
        job.label_sizes |= {name: _size(first[own]) for name, own in aliases.items() if own in first}
    job.files.append(DataFile(path, "cbf", streams=aliases or None))


def _size(samples: Samples) -> int:
    return samples.size or math.prod(samples.values.shape[1:])


def _aliases(inputs: list[Block]) -> dict[str, str]:
    return {each.name: alias.text if (alias := each.own("alias")) else each.name for each in inputs}


def _features_and_labels(reader: Block) -> tuple[list[Block], list[Block]]:
    """The older readers tell a block's role by its settings."""
    features, labels = [], []
    for block in reader.sorted_children():
        if any(map(block.own, ("labelMappingFile", "labelDim", "labelType"))):
            labels.append(block)
        elif block.own("dim"):
            features.append(block)
    if not features:
        raise reader.error("has no block of features with a dim")
    return features, labels


def _add_table(job: Job, reader: Block) -> None:
    (features, *_), labels = _features_and_labels(reader)
    options = job.options(reader, "customDelimiter", "customDecimalPoint") | {"header": "false"}
    options |= {"start": str(_start(features)), "dim": str(features.require("dim").integer(1))}
    streams, columns, names = {features.name: "features"}, None, None
    type = labels[0].get("labelType") if labels else None
    if type and not type.is_one_of("category", "regression", "none"):
        raise type.error(f"must be category, regression or none, not {type.text!r}")
    if labels and not (type and type.is_one_of("none")):
        label, start = labels[0], _start(labels[0])
        if type and type.is_one_of("regression"):
            size = label.require("dim").integer(1)
            options["labelType"], columns = "regression", f"{start}:{start + size - 1}"
        else:
            size, names = label.require("labelDim").integer(1), job.optional_path(label, "labelMappingFile")
            options["labelType"], columns = "category", str(start)
        streams[label.name], job.label_sizes[label.name] = columns, size
    path = job.data_path(features, "file")
    job.files.append(DataFile(path, "table", options, streams=streams, labels=columns, label_names=names))


def _start(block: Block) -> int:
    return start.integer() if (start := block.get("start")) else 0


def _add_sentences(job: Job, reader: Block) -> None:
    (features, *_), labels = _features_and_labels(reader)
    if len(labels) != 2:
        raise reader.error(f"must have two blocks of labels, for the input and the output, but has {len(labels)}")
    words, targets = labels
    options = job.options(reader, "unk") | job.options(words, "endSequence")
    # CNTK writes the mapping when it first runs, and until then takes the order of the word classes.
    mapping = job.optional(words, "labelMappingFile")
    classes = None if mapping and os.path.isfile(mapping.path()) else job.optional_path(reader, "wordclass")
    if classes:
        options["wordclass"] = str(classes)
    names = job.path(mapping) if mapping and not classes else None
    type, streams = targets.require("labelType"), {features.name: "features"}
    if not type.is_one_of("nextWord", "none"):
        raise type.refusal("the labels must be the next words, or none")
    options["labelType"] = type.text
    if type.is_one_of("nextWord"):
        streams[targets.name], job.label_sizes[targets.name] = "labels", words.require("labelDim").integer()
    job.files.append(DataFile(job.data_path(reader, "file"), "sentences", options, streams=streams, label_names=names))


def _add_speech_input(job: Job, deserializer: Block) -> None:
    job.refuse(deserializer, "phoneBoundaries", "labels for CTC are not made", Setting.boolean)
    add_speech_streams(job, deserializer.block(deserializer.require("input")))


_READERS: dict[str, Adder] = {
    **dict.fromkeys(("CNTKTextFormatReader", "Cntk.Deserializers.TextFormat"), _add_text),
    **dict.fromkeys(("CNTKBinaryReader", "Cntk.Deserializers.Binary"), _add_binary),
    **dict.fromkeys(("ImageReader", "Cntk.Deserializers.Image"), add_image_reader),
    **dict.fromkeys(("HTKMLFReader", "HTKDeserializers", "ExperimentalHTKMLFReader"), add_speech_streams),
    **dict.fromkeys(("Cntk.Reader.HTKMLF", "Cntk.Deserializers.HTK"), add_speech_streams),
    **dict.fromkeys(("Kaldi2Reader", "Cntk.Reader.Kaldi2"), partial(add_speech_streams, kaldi=True)),
    **dict.fromkeys(("UCIFastReader", "Cntk.Reader.UCIFast"), _add_table),
    **dict.fromkeys(("LMSequenceReader", "SequenceReader", "Cntk.Reader.LMSequence"), _add_sentences),
}
_DESERIALIZERS: dict[str, Adder] = {
    "CNTKTextFormatDeserializer": _add_text,
    "CNTKBinaryFormatDeserializer": _add_binary,
    "ImageDeserializer": partial(add_image_deserializer, format="image-map"),
    "Base64ImageDeserializer": partial(add_image_deserializer, format="image-base64"),
    "HTKFeatureDeserializer": _add_speech_input,
    "HTKMLFDeserializer": _add_speech_input,
    "LatticeDeserializer": lambda job, block: None,
}
