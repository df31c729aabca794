"""The `convertor` command. Exit status: 0 done, 1 refused or different, 2 wrong usage, 130 interrupted."""

from __future__ import annotations

import atexit
import gc
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from importlib import import_module

from convertor.cli.arguments import SUBCOMMANDS
from convertor.cli.console import Console, OutputClosed
from convertor.core.errors import ConvertorError, unexpected
from convertor.core.interruption import interruptible


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:
        gc.disable()  # A graph is many long-lived objects, which the collector would scan again and again.
        atexit.register(gc.freeze)  # Otherwise the interpreter frees them one by one as it exits.
        # NumPy's idle BLAS threads would spin for 2^26 cycles, on cores that ONNX Runtime needs during --verify.
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    console, options = Console(), Namespace(quiet=False, verbose=False)
    with interruptible():
        try:
            try:
                return _run(list(sys.argv[1:] if arguments is None else arguments), options, console)
            except SystemExit:  # argparse has printed the help or the version.
                console.flush()
                raise
        except ConvertorError as error:
            console.error(error)
        except KeyboardInterrupt:
            console.error(ConvertorError("interrupted"))
            return 130
        except OutputClosed:
            pass
        except Exception as error:
            if options.verbose:
                raise
            console.error(unexpected(error))
    return 1


def _run(words: list[str], options: Namespace, console: Console) -> int:
    name = words.pop(0) if words and words[0] in SUBCOMMANDS else "convert"
    command = import_module(f"convertor.cli.{name}")
    parser = command.parser()
    if not words and name == "convert":
        parser.print_help(sys.stderr)
        return 2
    parser.parse_intermixed_args(words, options)
    console.quiet = options.quiet
    status: int = command.run(options, console)
    return status
