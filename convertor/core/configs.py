"""What a config plugin declares, and what its reader supplies."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from convertor.core.data_jobs import DataJob


@dataclass(frozen=True, kw_only=True)
class ConfigSource:
    """A config file to read. `settings` has the text of each --set."""

    path: Path
    settings: Sequence[str] = ()
    warn: Callable[[str], None] = lambda message: None
    note: Callable[[str], None] = lambda message: None


@dataclass(frozen=True)
class ConfigData:
    """The data that a config names. Its files need not exist, since flags may replace them.

    `origin` says which part of the config it comes from, and `places` where each file is named. A config seldom says
    which stream the labels are, so `label_sizes` has those that could be, and the model decides. `cuts_sequences` is
    the setting, with its place, that makes each step a sample of its own; a recurrent model is then refused.
    """

    job: DataJob
    _: KW_ONLY
    origin: str
    label_sizes: Mapping[str, int] = field(default_factory=dict)
    places: Mapping[Path, str] = field(default_factory=dict)
    cuts_sequences: str | None = None


class Config(Protocol):
    def data(self, *, training: bool, overridden: Collection[str] = ()) -> ConfigData:
        """The test or training data. `overridden` has the keys of --reader and the job's fields that flags give."""

    def dropout_rate(self) -> float | None:
        """None if the config does not describe the training."""


@dataclass(frozen=True)
class ConfigFormat:
    """A format of config files, for --config.

    `sniff(head)` says whether the first 64 KiB of a file are of this format. `reader` may be "module:name".
    """

    name: str
    _: KW_ONLY
    sniff: Callable[[bytes], bool]
    reader: Callable[[ConfigSource], Config] | str
    description: str = ""
