"""The `convertor` command. Exit status: 0 done, 1 refused or different, 2 wrong usage."""

from __future__ import annotations

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from convertor.cli.console import Console
from convertor.core.errors import ConvertorError, unexpected

_SUBCOMMANDS = ("inspect", "formats", "run", "compare")


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    command = import_module(f"convertor.cli.{words.pop(0) if words and words[0] in _SUBCOMMANDS else 'convert'}")
    parser = command.parser()
    if not words and parser.prog == "convertor":
        parser.print_help(sys.stderr)
        return 2
    options = parser.parse_intermixed_args(words)
    console = Console(quiet=getattr(options, "quiet", False))
    if arguments is None:
        gc.disable()  # A graph is many long-lived objects, which the collector would scan again and again.
        atexit.register(gc.freeze)  # The interpreter would otherwise take them all apart as it exits.
    try:
        status: int = command.run(options, console)
        sys.stdout.flush()
        return status
    except ConvertorError as error:
        console.error(error)
    except KeyboardInterrupt:
        console.error(ConvertorError("interrupted"))
        return 130
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        if getattr(options, "verbose", False):
            raise
        console.error(unexpected(error))
    return 1
