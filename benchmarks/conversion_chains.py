"""Write a long chain as STEM.cntk (v2) and STEM.dnn (v1), without CNTK.

Usage: python benchmarks/conversion_chains.py {nodes,loops} COUNT STEM

"nodes" is a chain of Tanh and Plus in turn. "loops" is a stack of recurrences, h = tanh(x + PastValue(h)).
"""

import sys
from pathlib import Path

import convertor

sys.path.append(str(Path(__file__).parents[1] / "tests" / "plugins" / "cntk_v2"))
from encoding import PAST_VALUE, PLUS, floats, function, model, out, parameter, variable

TANH = 2


def nodes(count):
    last = "x"
    for index in range(count):
        uid = f"n{index}"
        yield function(uid, PLUS, last, "b") if index % 2 else function(uid, TANH, last)
        last = out(uid)


def loops(count):
    last = "x"
    for index in range(count):
        past, total, state = f"past{index}", f"total{index}", f"state{index}"
        yield function(past, PAST_VALUE, out(state), "b", offset=1)
        yield function(total, PLUS, last, out(past))
        yield function(state, TANH, out(total))
        last = out(state)


def main(kind, count, stem):
    functions = list({"nodes": nodes, "loops": loops}[kind](int(count)))
    Path(f"{stem}.cntk").write_bytes(model([variable("x"), parameter("b", floats(3))], functions))
    convertor.convert(f"{stem}.cntk", f"{stem}.dnn", target_format="cntk-v1")


if __name__ == "__main__":
    main(*sys.argv[1:])
