"""Describes the .ckp file that cntk.exe saves beside each epoch's model. The schedule is only in the config."""

from __future__ import annotations

from typing import Any

from convertor import Source
from convertor_cntk_v1.primitives import F64, U64, Cursor, row


def describe(source: Source) -> dict[str, Any] | None:
    cursor = Cursor(source.data)
    if cursor.skips("BVersion"):
        U64.read(cursor)
        cursor.expect("EVersion")
    if not cursor.skips("BCKP"):
        return None
    cursor.expect("BLearnRate")
    samples, rate, criterion = row(U64, F64, F64).read(cursor)
    cursor.expect("ELearnRate")
    learner = {"learner": 1, "samples": samples, "learning_rate": rate, "for": "a sample", "criterion": criterion}
    if cursor.skips("BMinibatchSize"):
        learner["minibatch_size"] = U64.read(cursor)
        cursor.expect("EMinibatchSize")
    cursor.expect("BGradient")
    return {"content": "trainer state", "learners": [learner], "schedule": []}
