"""A short run of the trials that `benchmarks/fuzz.py` makes by the thousand."""

from collections import Counter

import pytest

from bad_files.originals import write_originals
from bad_files.trials import Trial


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    return write_originals(tmp_path_factory.mktemp("originals"), every=6)


def test_damage_ends_in_a_result_or_a_refusal(originals, tmp_path):
    outcomes, formats = Counter(), set()
    for number in range(150):
        trial = Trial(f"quick/{number}", originals, tmp_path)
        trial.run()
        outcomes += trial.outcomes
        formats.add(trial.format)
    assert formats == originals.keys()
    assert min(outcomes[kind] for kind in ("unreadable", "refusals", "results")) > 20
