"""What a conversion can be asked to do: the keywords of `convert` and `save`, named as the command's flags."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

from convertor.core.errors import ConvertorError, suggestion
from convertor.core.files import StrPath

if TYPE_CHECKING:
    from convertor.core.data_jobs import Data
    from convertor.core.hooks import Pass

# No step consumes these. Those for reading data serve --calibrate and --tune too; `_NEEDS` refuses them otherwise.
VERIFY_OPTIONS = ("verify", "data", "rtol", "atol", "streams", "labels", "label_names", "mean", "crop", "reader")
_SVD_MODES = ("svd", "svd_config", "svd_size")
_USES_OF_DATA = ("image_input", "data", "calibrate", "tune")
# The options on the left make sense only with one of those on the right.
_NEEDS = {
    ("data",): ("verify", "test_data"),
    ("rtol", "atol"): ("verify",),
    ("svd_align",): _SVD_MODES,
    ("calibrate",): (*_SVD_MODES, "quantize"),
    ("streams", "labels", "label_names"): ("data", "calibrate", "tune"),
    ("set",): ("config",),
    ("epochs",): ("tune",),
    ("mean", "crop", "reader"): _USES_OF_DATA,
    ("keep_io_types",): ("dtype",),
}
_FLAGS = {"dims": "--dim", "passes": "--pass", "streams": "--stream"}


@dataclass(frozen=True, kw_only=True)
class Options:
    outputs: str | Sequence[str] = ()
    rename: Mapping[str, str] = field(default_factory=dict)
    dims: Mapping[str, int] = field(default_factory=dict)
    softmax: bool = False
    ragged: bool = False
    stateful: bool = False
    sparse_as_ids: bool | Sequence[str] = False
    image_input: bool = False
    free_batch: bool = False
    weights: StrPath | None = None
    passes: Sequence[Pass | str] = ()
    dtype: str | None = None
    keep_io_types: bool = False
    svd: str | float | Sequence[str | float] | None = None
    svd_config: StrPath | None = None
    svd_size: float | str | None = None
    svd_align: int | None = None
    quantize: bool = False
    calibrate: Data | None = None
    tune: Data | None = None
    """Until a `config` is applied, these two may also be True, for its training data."""
    epochs: int | None = None
    dropout: float | None = None
    config: StrPath | None = None
    set: Mapping[str, Any] | Sequence[str] = ()
    runtime: str | None = None
    opset: int | None = None
    portable: bool = False
    external_data: bool = False
    target_options: Any = None
    force: bool = False
    verify: bool = False
    test_data: StrPath | None = None
    data: Data | None = None
    streams: Mapping[str, str] = field(default_factory=dict)
    labels: StrPath | None = None
    label_names: StrPath | Sequence[str] | None = None
    mean: Any = None
    crop: float | None = None
    reader: Mapping[str, Any] | str | None = None
    rtol: float | None = None
    atol: float | None = None

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Options:
        """The options that a caller gave, checked against each other. None or an empty list means the default."""
        names = [each.name for each in fields(cls)]
        if unknown := [name for name in keywords if name not in names]:
            near = suggestion(unknown[0], [*names, "source_format", "target_format", "format"])
            raise TypeError(f"there is no option {unknown[0]!r} here" + (f"; {near}" if near else ""))
        given = {name: value for name, value in keywords.items() if not _is_absent(value)}
        options = cls(**given)
        options._check_combination()
        return options

    @property
    def given(self) -> list[str]:
        """The names of the options that are not at their defaults."""
        return [name for name, default in vars(type(self)()).items() if _differs(getattr(self, name), default)]

    def _check_combination(self) -> None:
        given = self.given
        if self.config is not None:  # What the config will supply is checked again once it has.
            given += ["data"] * self.runs_source
        elif bare := [name for name in ("calibrate", "tune") if getattr(self, name) is True]:
            raise ConvertorError(f"{flag_of(bare[0])} needs a data file, or a --config that names the training data")
        if len(modes := [flag_of(name) for name in _SVD_MODES if name in given]) > 1:
            raise ConvertorError(f"{' and '.join(modes)} each choose the ranks", "give only one of them")
        for names, needed in _NEEDS.items():
            if (dependent := [name for name in names if name in given]) and not set(needed) & set(given):
                raise ConvertorError(f"{flag_of(dependent[0])} applies only with {' or '.join(map(flag_of, needed))}")
        if self.dropout is not None and not 0 <= self.dropout < 1:
            raise ConvertorError(
                f"--dropout cannot be {self.dropout}", "give a rate from 0 up to, but not including, 1"
            )
        if self.epochs is not None and self.epochs < 1:
            raise ConvertorError(f"--epochs cannot be {self.epochs}", "give a whole number from 1 up")

    @property
    def data_files(self) -> list[StrPath]:
        """The files that the options name, other than the model of --weights."""
        given = (self.svd_config, self.calibrate, self.tune, self.data, self.labels, self.label_names, self.mean)
        if all(each is None for each in (*given, self.config)):
            return []
        from convertor.core.data_jobs import paths_in

        return paths_in(*given, self.config)

    @property
    def uses_of_data(self) -> list[str]:
        return [name for name in self.given if name in _USES_OF_DATA]

    @property
    def fine_tunes(self) -> bool:
        return self.tune is not None and not self.compresses

    @property
    def runs_source(self) -> bool:
        return self.verify or self.test_data is not None

    @property
    def compresses(self) -> bool:
        return any(getattr(self, name) is not None for name in _SVD_MODES)


def check_tolerances(rtol: float | None, atol: float | None) -> None:
    for flag, given in (("--rtol", rtol), ("--atol", atol)):
        if given is not None and not 0 <= given < math.inf:
            raise ConvertorError(f"{flag} cannot be {given}", "give a number from 0 up, such as 1e-4")


def flag_of(option: str) -> str:
    return _FLAGS.get(option, f"--{option.replace('_', '-')}")


def _differs(value: object, default: object) -> bool:
    # Every default is None or empty, and where it is None, 0 is a value.
    return value is not None if default is None else bool(value)


def _is_absent(value: object) -> bool:
    return value is None or (isinstance(value, list | tuple) and not value)
