"""Describes the state of a trainer (MODEL.ckp) or of one learner."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from convertor import Source
from convertor_cntk_v2 import looks_like_v2
from convertor_cntk_v2.records import Record
from convertor_cntk_v2.wire import decode, message_range, split_dictionary

_COUNTS = {"samples": "sample_count", "minibatches": "minibatchCount", "sweeps": "sweepCount"}
_SCHEDULE = "learnig_rate_schedule"  # As CNTK spells it.
_DISTRIBUTED = "localLearners"


def describe(source: Source) -> dict[str, Any] | None:
    if not looks_like_v2(source.data):
        return None
    start, end = message_range(source.data)
    if {"Learners", _DISTRIBUTED, "sample_count"}.isdisjoint(split_dictionary(source.data, start, end)):
        return None
    state = Record(decode(source.data, start, end, source.report), "the trainer state")
    learners, schedules = list[dict[str, Any]](), list[dict[str, Any]]()
    for number, entries in enumerate(state.each("Learners", dict) if "Learners" in state else [state.entries], 1):
        outer = Record(entries, f"learner {number}")
        learner = Record(outer.get(_DISTRIBUTED, dict, entries), outer.owner)
        # A learner that was written in Python stores what it likes.
        counts = {name: learner.get(key, int) for name, key in _COUNTS.items() if key in learner}
        rates = list(_rates(Record(learner.get(_SCHEDULE, dict), outer.owner))) if _SCHEDULE in learner else []
        reached = [each for each in rates if each["from"] <= counts.get(each["counted_in"], 0)]
        current = {key: each[key] for each in reached[-1:] for key in ("learning_rate", "for")}
        learners.append({"learner": number} | counts | current)
        schedules += [{"learner": number} | each for each in rates]
    content = "trainer state" if "Learners" in state else "learner state"
    return {"content": content, "learners": learners, "schedule": schedules}


def _rates(schedule: Record) -> Iterator[dict[str, Any]]:
    """CNTK stores each rate under the count at which it ends. The last one never ends."""
    # In version 1, a unit of 0 meant a sample, and 1 a minibatch.
    size = schedule.get("ref_mb_size", int) if "ref_mb_size" in schedule else int(schedule.get("unit", int) == 0)
    amount = {0: "a minibatch", 1: "a sample"}.get(size, f"{size} samples")
    unit = "samples" if schedule.get("epoch_size", int) else "sweeps"
    rates = Record(schedule.get("schedule", dict), schedule.owner)
    if not all(key.isdecimal() and len(key) <= 20 for key in rates.entries):
        raise schedule.error("its schedule has a count that is no number")
    start, previous = 0, None
    for key in sorted(rates.entries, key=int):
        if (rate := rates.get(key, float)) != previous:
            yield {"from": start, "counted_in": unit, "learning_rate": rate, "for": amount}
        start, previous = int(key), rate
