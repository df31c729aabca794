"""The SVD options: patterns with ratios, from flags or from a file, or a size; and the matrices that they match."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import NamedTuple

from convertor.core.errors import ConvertorError, about, listing
from convertor.core.options import Options
from convertor.core.report import Report
from convertor.passes.svd.weights import Weight

_DEFAULT_ALIGNMENT = 8
_COMMENT = re.compile(r"(^|\s)(#|//).*")
_LINE = re.compile(r"(?P<pattern>.*[^\s=])[\s=]+(?P<ratio>[^\s=]+)")
_LINE_HINT = "each line holds a regular expression and a ratio, such as: W[1-5] 0.4"


class RatioRule(NamedTuple):
    """Without a pattern it applies to every matrix. `origin` says where the user wrote it."""

    pattern: re.Pattern[str] | None
    ratio: float
    origin: str


@dataclass(frozen=True)
class Settings:
    """There are either `rules` or a `size`."""

    rules: list[RatioRule]
    size: float | None
    alignment: int


def read_settings(options: Options) -> Settings:
    texts = [] if options.svd is None else options.svd if isinstance(options.svd, list | tuple) else [options.svd]
    alignment = _DEFAULT_ALIGNMENT if options.svd_align is None else options.svd_align
    if not isinstance(alignment, Integral) or alignment < 1:
        raise ConvertorError(f"--svd-align must be a whole number from 1 up, not {alignment!r}")
    if options.svd_size is not None:
        with about("--svd-size"):
            return Settings([], _share(str(options.svd_size)), int(alignment))
    rules = [_flag(str(text)) for text in texts] if options.svd_config is None else _file(Path(options.svd_config))
    return Settings(rules, None, int(alignment))


def _flag(text: str) -> RatioRule:
    pattern, equals, ratio = _unquoted(text).rpartition("=")
    return _rule(pattern if equals else None, ratio, f"--svd {text!r}")


def _file(path: Path) -> list[RatioRule]:
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except OSError as error:
        raise ConvertorError(f"cannot read {path}: {error.strerror or error}") from error
    except UnicodeDecodeError as error:
        raise ConvertorError(f"{path} is not UTF-8 text (byte {error.start})", "save it as UTF-8") from error
    rules = []
    for number, line in enumerate(lines, 1):
        if text := _COMMENT.sub("", line).strip():
            origin = f"{path}, line {number}"
            if not (fields := _LINE.fullmatch(text)):
                raise ConvertorError(f"{origin}: {text[:80]!r} is not a pattern and a ratio", _LINE_HINT)
            rules.append(_rule(fields["pattern"], fields["ratio"], origin))
    if not rules:
        raise ConvertorError(f"{path} holds no pattern", _LINE_HINT)
    return rules


def _rule(pattern: str | None, ratio: str, origin: str) -> RatioRule:
    with about(origin):
        return RatioRule(None if pattern is None else _compiled(_unquoted(pattern)), _share(_unquoted(ratio)), origin)


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        # Python only warns of C++'s [[:digit:]], and would read it as something else.
        with warnings.catch_warnings(action="error"):
            return re.compile(pattern)
    except (re.error, Warning, OverflowError) as error:
        hint = "the syntax is Python's: .* stands for any text, and \\d for a digit"
        raise ConvertorError(f"{pattern!r} is not a regular expression: {error}", hint) from error


def _share(text: str) -> float:
    hint = "write a fraction with a decimal point: 0.4 for 40%"
    try:
        share = float(text)
    except ValueError:
        raise ConvertorError(f"{text!r} is not a number", hint) from None
    if not 0 < share <= 1:
        raise ConvertorError(f"the share to keep must be above 0 and at most 1, not {text}", hint)
    return share


def _unquoted(text: str) -> str:
    """Windows' cmd.exe passes single quotes on, and people write them in files too."""
    text = text.strip()
    return text[1:-1] if text[:1] + text[1:][-1:] in ('""', "''", "“”", "‘’") else text


def ratios_by_rule(weights: Sequence[Weight], rules: Sequence[RatioRule], report: Report) -> dict[Weight, float]:
    """The first rule that matches a matrix's name or uid gives its ratio."""
    ratios: dict[Weight, float] = {}
    for rule in rules:
        matched = [weight for weight in weights if _matches(rule, weight)]
        if rule.pattern and not matched:
            names = listing((repr(weight.name) for weight in weights if not weight.is_vector), 12) or "none"
            hint = f"a pattern must match the whole name; the model's matrices are: {names}"
            raise ConvertorError(f"{rule.origin}: no parameter matches {rule.pattern.pattern!r}", hint)
        matrices = [weight for weight in matched if not weight.is_vector]
        fresh = [weight for weight in matrices if weight not in ratios]
        if rule.pattern and not fresh:
            why = "earlier patterns have taken all that it matches" if matrices else "it matches only vectors"
            report.warn(f"{rule.origin} has no effect: {why}")
        ratios |= dict.fromkeys(fresh, rule.ratio)
    return {weight: ratios[weight] for weight in weights if weight in ratios}


def _matches(rule: RatioRule, weight: Weight) -> bool:
    names = filter(None, (weight.name, weight.value.name, weight.value.uid))
    return rule.pattern is None or any(map(rule.pattern.fullmatch, names))
