"""`python -m convertor.compat SCRIPT [ARGUMENTS]`: runs a script as Python does, with `cntk` installed."""

import os
import runpy
import sys

from convertor.compat import install

_USAGE = "usage: python -m convertor.compat (SCRIPT | -m MODULE) [ARGUMENTS]"


def main() -> None:
    match sys.argv[1:]:
        case ["-h" | "--help", *_]:
            print(f"{_USAGE}\n\nRuns a program that was written for CNTK's Python API, without CNTK.")
        case ["-m", module, *arguments]:
            install()
            sys.argv = [module, *arguments]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *_] if os.path.exists(script):
            install()
            del sys.argv[0]
            sys.path[: not sys.flags.safe_path] = [os.path.dirname(os.path.realpath(script))]
            runpy.run_path(script, run_name="__main__")
        case [script, *_] if not script.startswith("-"):
            sys.exit(f"error: cannot read {script}: there is no such file")
        case _:
            sys.exit(_USAGE)


if __name__ == "__main__":
    main()
