"""The readers of HTK and Kaldi features, with their alignments."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from convertor import DataFile
from convertor_cntk_config.blocks import Block, Setting
from convertor_cntk_config.job import Job


def add_speech_streams(job: Job, streams: Block, *, kaldi: bool = False) -> None:
    """Lattices and phone lists are passed over, since only sequence training's criteria use them."""
    job.refuse(streams, "targets_delay", "labels are not shifted", Setting.integer)
    blocks = streams.sorted_children()
    for block in blocks:
        if block.own("scpFile"):
            _add_features(job, block, kaldi)
    for block in blocks:
        if block.own("mlfFile") or block.own("mlfFileList"):
            _add_labels(job, block)


def _add_features(job: Job, features: Block, kaldi: bool) -> None:
    for key in ("maxUtteranceLength", "maxSequenceSize"):
        job.refuse_in_tests(features, key, "long utterances are not left out")
    options = job.switches(features, "expandToUtterance")
    # Without a window, the input's size gives an even one.
    if (window := job.optional(features, "contextWindow")) and (frames := window.numbers()) not in ([1], [0, 0]):
        if any(each < 0 or not each.is_integer() for each in frames) or (len(frames) == 1 and frames[0] % 2 == 0):
            raise window.error(f"must be an odd number of frames, or BEFORE:AFTER, not {window.text}")
        options["contextWindow"] = ":".join(str(int(each)) for each in frames)
    if kaldi:
        reason = "Kaldi's networks are not applied; give features that have been through it"
        job.refuse(features, "featureTransform", reason, lambda each: each.text != "NO_FEATURE_TRANSFORM")
        if "files" not in job.overridden:  # It lists the utterances of the config's own features.
            options["scpFile"] = str(job.path(features.require("scpFile")))
        file = DataFile(job.data_path(features, "rx"), "kaldi-scp", options)
    else:
        if prefix := job.optional(features, "prefixPathInSCP"):
            options["prefixPathInSCP"] = str(prefix.path().absolute())
        file = DataFile(job.data_path(features, "scpFile"), "htk-script", options)
    job.files.append(replace(file, streams={features.name: "features"}))


def _add_labels(job: Job, labels: Block) -> None:
    """Labels are read along with a script, whose utterances they follow. A second set reads the script again."""
    job.refuse(labels, "labelToTargetMappingFile", "classes are not mapped to target vectors")
    job.refuse(labels, "phoneBoundaries", "labels for CTC are not made", Setting.boolean)
    job.refuse(labels, "labelType", "an MLF holds classes", lambda each: not each.is_one_of("category"))
    scripts = [index for index, file in enumerate(job.files) if file.format in ("htk-script", "kaldi-scp")]
    if not scripts:
        raise labels.error("has an MLF, but no scpFile with features comes before it")
    path, first = _mlf(job, labels), job.files[scripts[0]]
    file = replace(first, labels=path, label_names=job.optional_path(labels, "labelMappingFile"))
    if first.labels is None:
        job.files[scripts[0]] = replace(file, streams={**(first.streams or {}), labels.name: str(path)})
    else:
        job.files.append(replace(file, streams={labels.name: str(path)}))
    job.label_sizes[labels.name] = (labels.get("labelDim") or labels.require("dim")).integer(1)


def _mlf(job: Job, labels: Block) -> Path:
    if single := labels.own("mlfFile"):
        return job.path(single)
    raise labels.require("mlfFileList").refusal("labels come from one MLF", "join the files, and give that as mlfFile")
