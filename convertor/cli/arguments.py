"""The flags that several commands share."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError, RawDescriptionHelpFormatter, _ActionsContainer


def new_parser(
    command: str, description: str, *, usage: str | None = None, epilog: str | None = None
) -> ArgumentParser:
    # Without abbreviations, a flag that is added later cannot break a script.
    return ArgumentParser(
        prog=f"convertor {command}".strip(),
        usage=usage,
        description=description,
        epilog=epilog,
        formatter_class=RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )


def add_source_format(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-f", "--from", dest="source_format", metavar="FORMAT", help="the input's format (default: by content)"
    )


def add_reporting(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    loudness = parser.add_mutually_exclusive_group()
    loudness.add_argument("-q", "--quiet", action="store_true", help="print only warnings and errors")
    loudness.add_argument("-v", "--verbose", action="store_true", help="print more, and the traceback of a bug")


def add_comparing(parser: _ActionsContainer) -> None:
    add = parser.add_argument
    add("--data", metavar="IN.npz", help="compare on these inputs (default: seeded ones)")
    add("--rtol", type=float, metavar="X", help="the error allowed, as a share of an output's largest magnitude")
    add("--atol", type=float, metavar="X", help="the error allowed on top of that (both default by precision)")


def positive(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def renaming(text: str) -> tuple[str, str]:
    old, _, new = (part.strip() for part in text.rpartition("="))
    if not old or not new:
        raise ArgumentTypeError(f"{text!r} is not OLD=NEW")
    return old, new


def fixed_size(text: str) -> tuple[str, int]:
    name, _, size = (part.strip() for part in text.rpartition("="))
    if not name or "=" in name or not size.isdecimal() or int(size) < 1:
        raise ArgumentTypeError(f"{text!r} is not one NAME=SIZE with a size from 1 up, such as batch=1")
    return name, int(size)
