"""Times the CTF, table and binary readers on the same samples, without a model.

Usage: python benchmarks/reader_speed.py [--runs 5]

Figures are the least CPU time that `convertor.read_data` needs for all the streams.
"""

import argparse
import struct
import tempfile
import time
from pathlib import Path

import numpy as np

import convertor

CLASSES, WORDS, CHUNK_ROWS = 10, 10_000, 10_000


def write_cbf(path, streams, count):
    """`streams` has each stream's name, size and whether it is sparse, and then its record for each sequence."""
    magic, table = b"cntk_bin"[::-1], b""
    with path.open("wb") as file:
        file.write(magic + struct.pack("<I", 1))
        for start in range(0, count, CHUNK_ROWS):
            parts = [records[start : start + CHUNK_ROWS] for *_, records in streams]
            lengths = [struct.unpack_from("<I", record)[0] for record in parts[0]]
            table += struct.pack("<qII", file.tell(), len(lengths), sum(lengths))
            file.writelines([np.array(lengths, "<u4").tobytes(), *(record for part in parts for record in part)])
        header = file.tell()
        file.write(magic + struct.pack("<II", len(table) // 16, len(streams)))
        for name, size, is_sparse, _ in streams:
            file.write(struct.pack("<BI", is_sparse, len(name)) + name.encode() + struct.pack("<BI", 0, size))
        file.write(table + struct.pack("<q", header))


def one_hot(ids):
    ones = np.ones(len(ids))
    return (
        struct.pack("<II", len(ids), len(ids)) + ones.astype("<f4").tobytes() + np.r_[ids, ones].astype("<i4").tobytes()
    )


def dense_files(folder, rows, random):
    classes, texts = random.integers(CLASSES, size=len(rows)), [" ".join(map(str, row)) for row in rows.tolist()]
    pairs = list(zip(classes.tolist(), texts, strict=True))
    (folder / "CTF").write_text("".join(f"|labels {label}:1 |features {text}\n" for label, text in pairs))
    table = "".join(f"{label} {text}\n" for label, text in pairs)
    (folder / "UCI").write_text(table)
    (folder / "CSV").write_text(table.replace(" ", ","))
    features = [struct.pack("<I", 1) + row.tobytes() for row in rows.astype("<f4")]
    labels = [one_hot([each]) for each in range(CLASSES)]
    streams = [("features", rows.shape[1], False, features), ("labels", CLASSES, True, [labels[n] for n in classes])]
    write_cbf(folder / "CBF", streams, len(rows))
    return {"CTF": None, "CSV": "0", "UCI": "0", "CBF": None}


def sparse_files(folder, count, random):
    sentences = [random.integers(WORDS, size=length) for length in random.integers(1, 20, count)]
    (folder / "CTF").write_text("".join(f"{n} |words {word}:1\n" for n, ids in enumerate(sentences) for word in ids))
    write_cbf(folder / "CBF", [("words", WORDS, True, list(map(one_hot, sentences)))], count)
    return {"CTF": None, "CBF": None}


def seconds(path, labels):
    started = time.process_time()
    for _ in convertor.read_data(path, labels=labels):
        pass
    return time.process_time() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=5)
    runs, random = parser.parse_args().runs, np.random.default_rng(0)
    jobs = {
        "20,000 rows of 784 pixels": lambda: dense_files(folder, random.integers(256, size=(20_000, 784)), random),
        "40,000 rows of 100 decimals": lambda: dense_files(folder, random.normal(size=(40_000, 100)).round(5), random),
        "300,000 rows of 4 decimals": lambda: dense_files(folder, random.normal(size=(300_000, 4)).round(3), random),
        "40,000 sentences, sparse": lambda: sparse_files(folder, 40_000, random),
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for title, write in jobs.items():
            files = write()
            rounds = [[seconds(folder / file, labels) for file, labels in files.items()] for _ in range(runs)]
            best = (f"{file} {least:.3f} s" for file, least in zip(files, np.min(rounds, axis=0), strict=True))
            print(f"{title:30}{'   '.join(best)}", flush=True)


if __name__ == "__main__":
    main()
