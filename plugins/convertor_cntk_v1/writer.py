"""Writes a model as a CNTK v1 file."""

from __future__ import annotations

from dataclasses import dataclass

from convertor import ConvertorError, Report, Target, upgrade
from convertor.cntk import MODEL_VERSION
from convertor.ir import Model
from convertor_cntk_v1.fields import Encoder
from convertor_cntk_v1.listing import Entry, Listing, list_model
from convertor_cntk_v1.new_file import rewrite_for_new_file
from convertor_cntk_v1.own_file import rewrite_for_own_file
from convertor_cntk_v1.primitives import NAMES, U64, pack_text
from convertor_cntk_v1.records import RECORDS
from convertor_cntk_v1.stored import NEWEST_VERSION, dtype_of
from convertor_cntk_v1.versions import first_release, has_newer_nodes


@dataclass(frozen=True)
class Settings:
    """`version` is the model version to write. A v1 source keeps its own, and any other gets the oldest that fits."""

    version: int | None = None

    def __post_init__(self) -> None:
        if self.version is not None and not 1 <= self.version <= NEWEST_VERSION:
            raise ValueError(f"there is no model version {self.version}; they run from 1 to {NEWEST_VERSION}")


def write(model: Model, target: Target) -> None:
    report, own = target.report, _own_version(model)
    version = (target.options and target.options.version) or own
    if model.format == "cntk-v2":
        report.note("this is a v1 file, and the source was v2; -t cntk-v2 keeps its blocks, names and uids")
    is_as_read = version is not None and model.opsets.get("") == version and not has_newer_nodes(model)
    untouched = model if is_as_read or version is None else model.copy()
    try:
        if not is_as_read:
            upgrade(model, report)
            if version and version == own:
                rewrite_for_own_file(model, version, report)
            else:
                rewrite_for_new_file(model, version, report)
        write_listing(list_model(model, report), target)
    except ConvertorError as error:
        if version and not error.hint and (needed := _oldest_version(untouched.copy())) > version:
            error.hint = f"-t cntk-v1:version={needed} writes a newer file, which needs {first_release(needed)}"
        raise
    if model.opsets[""] != own:
        report.requires = first_release(model.opsets[""])


def _own_version(model: Model) -> int | None:
    """That of the v1 file which the model comes from, if it does."""
    stated = str(model.opsets.get("", model.metadata.get(MODEL_VERSION, "")))
    if stated and not (stated.isdecimal() and 1 <= int(stated) <= NEWEST_VERSION):
        raise ConvertorError(f"there is no model version {stated}; they run from 1 to {NEWEST_VERSION}")
    return int(stated) if stated else None


def _oldest_version(model: Model) -> int:
    """The oldest version that holds the model, which is changed; 0 if none does."""
    try:
        upgrade(model)
        rewrite_for_new_file(model, None, Report())
        list_model(model, Report())
    except ConvertorError:
        return 0
    return model.opsets[""]


def write_listing(listing: Listing, target: Target) -> None:
    write = target.file.write
    write(pack_text("BCN"))
    if listing.has_version:
        write(pack_text("BVersion") + U64.pack(listing.version) + pack_text("EVersion"))
    write(U64.pack(len(listing.entries)) + pack_text("BNodeList"))
    for entry in listing.entries:
        try:
            _write_record(entry, listing.version, target)
        except ConvertorError as error:
            raise ConvertorError(f"{entry.operation} (node {entry.label!r}): {error.message}", error.hint) from None
    write(pack_text("ENodeList") + pack_text("BRelation"))
    for entry in listing.entries:
        write(pack_text(entry.name) + NAMES.pack(entry.inputs))
    write(pack_text("ERelation") + pack_text("BRootNodes"))
    for begin, end, names in listing.sections:
        write((pack_text(f"B{begin}") + NAMES.pack(names) if begin else b"") + pack_text(f"E{end}"))
    write(pack_text("ERootNodes") + pack_text("ECN"))
    target.report.target_version = str(listing.version)


def _write_record(entry: Entry, version: int, target: Target) -> None:
    write = target.file.write
    write(pack_text(entry.precision) * (version >= 7) + pack_text(entry.operation) + pack_text(entry.name))
    fields = Encoder(write, version, dtype_of(entry.precision), entry.attributes, entry.extras)
    if "payload" in entry.extras:
        write(entry.extras["payload"])
    elif entry.operation in RECORDS:
        RECORDS[entry.operation](fields)
    else:
        write(fields.unwritten.pop("payload", b""))
    fields.finish()
