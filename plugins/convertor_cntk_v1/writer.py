"""Writes a model as a CNTK v1 file."""

from __future__ import annotations

from convertor import ConvertorError, Target
from convertor.ir import Model
from convertor_cntk_v1.fields import Encoder
from convertor_cntk_v1.listing import Entry, Listing, list_model
from convertor_cntk_v1.primitives import NAMES, U64, pack_text
from convertor_cntk_v1.records import RECORDS
from convertor_cntk_v1.stored import dtype_of


def write(model: Model, target: Target) -> None:
    if model.format == "cntk-v2":
        target.report.note("this is a v1 file, and the source was v2; -t cntk-v2 keeps its blocks, names and uids")
    if "" not in model.opsets:
        from convertor_cntk_v1.new_file import rewrite_for_newest_version

        rewrite_for_newest_version(model, target.report)
    write_listing(list_model(model, target.report), target)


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
