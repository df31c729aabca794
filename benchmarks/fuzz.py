"""Sends damaged models through the whole pipeline, under limits of time and memory. Needs Linux and the test extra.

python benchmarks/fuzz.py --seed 1 --seconds 600 FOLDER  # keeps the first trial of each kind of finding
python benchmarks/fuzz.py --replay 1/234 FOLDER          # runs one trial again, with its traceback
"""

from __future__ import annotations

import argparse
import faulthandler
import multiprocessing
import re
import resource
import shutil
import signal
import sys
import time
import traceback
from collections import Counter
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from bad_files.originals import write_originals
from bad_files.trials import LARGEST_OUTPUT, Trial

ADDRESS_SPACE = 2 << 30
RESIDENT_MEGABYTES = 500
CPU_SECONDS = 3
Originals = dict[str, list[Path]]


class Result(NamedTuple):
    """`finding` is empty for a trial that ended well."""

    outcomes: Counter[str]
    finding: str = ""
    details: str = ""


class TooSlow(BaseException):
    pass


def interrupt(*_: object) -> None:
    raise TooSlow


def run_trial(trial: Trial) -> Result:
    signal.signal(signal.SIGPROF, interrupt)
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    try:
        trial.run()
    except (Exception, TooSlow) as error:
        frames = traceback.extract_tb(error.__traceback__)
        place = [frame for frame in frames if not re.search(r"lib/python|fuzz\.py|^<", frame.filename)][-1]
        finding = f"{type(error).__name__} in {Path(place.filename).name}, {place.name}"
        return Result(trial.outcomes, finding, traceback.format_exc())
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    if resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10 > RESIDENT_MEGABYTES:
        return Result(trial.outcomes, f"over {RESIDENT_MEGABYTES} MB for {trial.original.name}")
    return Result(trial.outcomes)


def serve(pipe: Connection, originals: Originals, scratch: Path) -> None:
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    resource.setrlimit(resource.RLIMIT_FSIZE, (2 * LARGEST_OUTPUT, 2 * LARGEST_OUTPUT))
    faulthandler.enable()
    while True:
        pipe.send(run_trial(Trial(pipe.recv(), originals, scratch)))


class Worker:
    """A process of its own, so that a crash or a hang in native code is a finding too."""

    def __init__(self, originals: Originals, scratch: Path) -> None:
        self.pipe, theirs = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("fork").Process(target=serve, args=(theirs, originals, scratch))
        self.process.start()
        theirs.close()

    def run(self, name: str) -> Result:
        self.pipe.send(name)
        try:
            return self.pipe.recv() if self.pipe.poll(5 * CPU_SECONDS) else Result(Counter(), f"a hang at {name}")
        except EOFError:
            return Result(Counter(), f"a crash at {name}")

    def stop(self) -> None:
        self.process.kill()
        self.process.join()


def fuzz(originals: Originals, scratch: Path, seed: int, seconds: float) -> Counter[str]:
    trials, outcomes, findings = Counter[str](), Counter[str](), Counter[str]()
    worker, end = Worker(originals, scratch), time.monotonic() + seconds
    try:
        while time.monotonic() < end:
            name = f"{seed}/{trials.total()}"
            trial, result = Trial(name, originals, scratch), worker.run(name)
            trials[trial.format] += 1
            outcomes += result.outcomes
            if result.finding:
                if result.finding not in findings:
                    print(f"{name} {trial.original.name}: {result.finding}", flush=True)
                    kept = shutil.copytree(scratch, scratch.with_name(name.replace("/", "-")), dirs_exist_ok=True)
                    (kept / "finding.txt").write_text(f"{trial.original.name}: {result.finding}\n{result.details}")
                findings[result.finding] += 1
                worker.stop()  # The peak of its memory never comes down.
                worker = Worker(originals, scratch)
    finally:
        worker.stop()
    print(f"{trials.total()} trials {dict(trials)}\n{dict(outcomes)}\n{findings.total()} findings {dict(findings)}")
    return findings


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--replay", metavar="TRIAL")
    arguments = parser.parse_args()
    for name in ("originals", "scratch"):
        (arguments.folder / name).mkdir(parents=True, exist_ok=True)
    originals, scratch = write_originals(arguments.folder / "originals"), arguments.folder / "scratch"
    if not arguments.replay:
        return bool(fuzz(originals, scratch, arguments.seed, arguments.seconds))
    worker = Worker(originals, scratch)
    result = worker.run(arguments.replay)
    worker.stop()
    print(result.finding or dict(result.outcomes), result.details, sep="\n")
    return bool(result.finding)


if __name__ == "__main__":
    sys.exit(main())
