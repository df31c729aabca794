"""Collects the files and streams of a reader, and refuses the settings that would change its numbers."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from convertor import ConfigData, ConvertorError, DataFile, DataJob, DataSource, Samples, about, read_data
from convertor_cntk_config.blocks import Block, Context, Setting


@dataclass
class Job:
    """`overridden` has the keys that flags give, in lower case."""

    context: Context
    is_training: bool
    overridden: Collection[str]
    files: list[DataFile] = field(default_factory=list)
    label_sizes: dict[str, int] = field(default_factory=dict)
    mean: Path | None = None
    cuts_sequences: str | None = None
    _label_names: Path | None = None
    _places: dict[Path, str] = field(default_factory=dict)
    _left_out: list[Setting] = field(default_factory=list)

    def path(self, setting: Setting) -> Path:
        path = setting.path()
        self._places[path] = f"{setting.place}: {setting.name} = {setting.parts[-1].text[:200]}"
        return path

    def data_path(self, block: Block, key: str) -> Path:
        """A file that a flag replaces needs no valid name in the config."""
        try:
            return self.path(block.require(key))
        except ConvertorError:
            if "files" not in self.overridden:
                raise
            return Path(f"{key} {len(self.files) + 1}")

    def optional(self, block: Block, key: str) -> Setting | None:
        """A setting that has a value, and that no flag overrides."""
        setting = None if key.casefold() in self.overridden else block.get(key)
        return setting if setting and setting.text else None

    def optional_path(self, block: Block, key: str) -> Path | None:
        return self.path(setting) if (setting := self.optional(block, key)) else None

    def options(self, block: Block, *keys: str) -> dict[str, str]:
        return {key: setting.text for key in keys if (setting := self.optional(block, key))}

    def switches(self, block: Block, *keys: str) -> dict[str, str]:
        """The options that are turned on."""
        return {key: "true" for key in keys if (setting := self.optional(block, key)) and setting.boolean()}

    def refuse(self, block: Block, key: str, reason: str, when: Callable[[Setting], object] = bool) -> None:
        if (setting := self.optional(block, key)) and when(setting):
            raise setting.refusal(reason)

    def refuse_in_tests(self, block: Block, key: str, reason: str, when: Callable[[Setting], object] = bool) -> None:
        """For a setting that only chooses among the samples, which training data need not repeat."""
        if not self.is_training:
            self.refuse(block, key, reason, when)

    def augmentation(self, setting: Setting, hint: str | None = None) -> None:
        """Random changes are left out of training data. In a test they decide the figures, so they are refused."""
        if not self.is_training:
            raise setting.refusal("it changes the images at random", hint)
        self._left_out.append(setting)

    def take_from(self, command: Block) -> None:
        """What a test or write command says about the data, outside its reader."""
        size = None if "files" in self.overridden else command.get("epochSize")
        if size and size.integer() and not _is_one_pass(self.files[0], size.integer()):
            hint = f"to use every sample once, add --set {command.name}=[epochSize=0]"
            raise size.refusal("it cuts the data short, or repeats it", hint)
        if (format := command.get("format")) and format.is_block:
            names = self.optional(command.block(format), "labelMappingFile")
            self._label_names = names.path() if names and os.path.isfile(names.path()) else None

    def finished(self, origin: str) -> ConfigData:
        if self._left_out:
            names = ", ".join(dict.fromkeys(each.name for each in self._left_out))
            self.context.warn(
                f"{self._left_out[0].place}: images are cropped at the centre, without the random {names}"
            )
        job = DataJob(self.files, label_names=self._label_names, mean=self.mean)
        return ConfigData(
            job, origin=origin, label_sizes=self.label_sizes, places=self._places, cuts_sequences=self.cuts_sequences
        )


def _is_one_pass(file: DataFile, samples: int) -> bool:
    """Whether CNTK would take each sample once. A missing file gets its own error later."""
    if not os.path.isfile(file.path):
        return True
    if file.format == "sentences":  # Only this reader stopped at the end of its file. A word takes at least two bytes.
        return os.path.getsize(file.path) <= 2 * samples
    if file.format in ("image-map", "image-base64"):
        with about(file.path):
            return sum(1 for _ in DataSource(path=Path(file.path)).lines()) == samples
    for chunk in read_data(replace(file, streams=None, labels=None) if file.labels else file):
        steps = [np.ones(_rows(each)) if each.lengths is None else each.lengths for each in chunk.values()]
        if (samples := samples - int(np.max(steps, axis=0).sum())) < 0:
            break
    return samples == 0


def _rows(samples: Samples) -> int:
    return len(samples.values if samples.counts is None else samples.counts)
