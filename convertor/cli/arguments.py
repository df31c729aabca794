"""The flags that several commands share."""

from __future__ import annotations

from argparse import (
    Action,
    ArgumentParser,
    ArgumentTypeError,
    Namespace,
    RawDescriptionHelpFormatter,
    _ActionsContainer,
)
from typing import Any

SUBCOMMANDS = ("inspect", "formats", "run", "compare")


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


def add_force(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--force", action="store_true", help="replace files even if convertor did not write them, or they were edited"
    )


def add_reporting(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    loudness = parser.add_mutually_exclusive_group()
    loudness.add_argument("-q", "--quiet", action="store_true", help="print only warnings and errors")
    loudness.add_argument("-v", "--verbose", action="store_true", help="print more, and the traceback of a bug")


def add_comparing(parser: _ActionsContainer) -> None:
    add = parser.add_argument
    add("--data", action="append", metavar="FILE", help="compare on this data file, not random inputs; repeatable")
    add("--rtol", type=float, metavar="X", help="the error allowed, as a share of an output's largest magnitude")
    add(
        "--atol",
        type=float,
        metavar="X",
        help="the absolute error allowed on top of that (both defaults depend on the precision)",
    )


def add_set(parser: _ActionsContainer) -> None:
    parser.add_argument(
        "--set", action="append", metavar="NAME=VALUE", help="override the config, as for cntk.exe; repeatable"
    )


def add_data_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("data")
    add = group.add_argument
    add("--config", metavar="FILE", help="take the data and its settings from a config of cntk.exe; flags override it")
    add_set(group)
    add(
        "--labels",
        metavar="STREAM",
        help="the labels to count errors against: a stream or column, `label` for images, or a file for HTK and Kaldi",
    )
    add(
        "--stream",
        action=AddPair,
        type=two_names,
        dest="streams",
        metavar="INPUT=STREAM",
        help="feed this input from this stream of the data; repeatable",
    )
    add("--label-names", metavar="FILE", help="the names of the classes, one on each line: a word list or a state list")
    add("--mean", metavar="FILE|B,G,R", help="subtract this from images: the reader's meanFile, or numbers")
    add("--crop", type=float, metavar="RATIO", help="crop images to a centre square of this share of the shorter side")
    add(
        "--reader",
        action=AddSettings,
        metavar="KEY=VALUE,...",
        help="options of the data's format; see `convertor formats`",
    )


def data_options(arguments: Namespace) -> dict[str, Any]:
    names = ("labels", "streams", "label_names", "mean", "crop", "reader")
    return {name: getattr(arguments, name) for name in names} | {"config": arguments.config, "set": arguments.set or ()}


class AddPair(Action):
    """Collects the pairs of a repeatable KEY=VALUE flag in a dictionary."""

    def __call__(self, parser: ArgumentParser, arguments: Namespace, pair: Any, flag: str | None = None) -> None:
        (key, value), pairs = pair, getattr(arguments, self.dest) or {}
        if pairs.setdefault(key, value) != value:
            parser.error(f"{flag} is given twice for {key!r}")
        setattr(arguments, self.dest, pairs)


class AddSettings(Action):
    """Collects the texts of a repeatable KEY=VALUE,... flag in one."""

    def __call__(self, parser: ArgumentParser, arguments: Namespace, text: Any, flag: str | None = None) -> None:
        if "=" not in text.partition(",")[0]:
            parser.error(f"{flag}: {text!r} is not KEY=VALUE")
        setattr(arguments, self.dest, ",".join(filter(None, (getattr(arguments, self.dest), text))))


def positive(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def two_names(text: str) -> tuple[str, str]:
    left, _, right = (part.strip() for part in text.rpartition("="))
    if not left or not right:
        raise ArgumentTypeError(f"{text!r} is not two names with = between them")
    return left, right


def fixed_size(text: str) -> tuple[str, int]:
    name, _, size = (part.strip() for part in text.rpartition("="))
    if not name or "=" in name or not size.isdecimal() or int(size) < 1:
        raise ArgumentTypeError(f"{text!r} is not one NAME=SIZE with a size from 1 up, such as batch=1")
    return name, int(size)
