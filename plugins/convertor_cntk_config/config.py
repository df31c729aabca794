"""A config file together with the settings of --set, as cntk.exe would see them."""

from __future__ import annotations

import re
from collections.abc import Collection
from pathlib import Path

from convertor import ConfigData, ConfigSource, ConvertorError
from convertor_cntk_config.blocks import Block, Context
from convertor_cntk_config.commands import Command, Commands, dropout_rate
from convertor_cntk_config.job import Job
from convertor_cntk_config.paths import Folders
from convertor_cntk_config.readers import add_reader
from convertor_cntk_config.text import Source

# Such a value is taken whole, so that a path may hold commas and brackets.
_PLAIN_SETTING = re.compile(r'\s*([\w.-]+)\s*=\s*(?![\s\[{("])([^=]*)')


class CntkConfig:
    def __init__(self, source: ConfigSource) -> None:
        self._path, self._context = source.path, Context(Folders(source.path, source.warn, source.note), source.warn)
        # The includes at the top may use a variable that only --set gives, so the settings are read before and after.
        early = Block("--set", [], self._context)
        for setting in source.settings:
            self._apply(setting, early)
        if directory := early.own("currentDirectory"):
            self._context.folders.working = Path(directory.text.replace("\\", "/"))
        self._root = Block("the config", [], early, inherits=False)
        self._root.add(self._context.budget.read(source.path))
        self._root.detach()
        self._unknown = [each.name for each in early.settings if not self._root.own(each.name)]
        for setting in source.settings:
            self._apply(setting, self._root)
        self._commands = Commands(self._root, str(source.path))

    def _apply(self, setting: str, block: Block) -> None:
        span = Source(setting, f"--set {setting[:80]}").whole
        if "=" not in setting:
            raise span.error("it is not NAME=VALUE")
        plain = _PLAIN_SETTING.fullmatch(setting)
        if plain is None:
            block.add(span)
        elif plain[1].casefold() not in ("configfile", "include"):
            block.put(plain[1], span.part(*plain.span(2)))
        elif block is getattr(self, "_root", None):
            block.include(span.part(*plain.span(2)))

    def data(self, *, training: bool, overridden: Collection[str] = ()) -> ConfigData:
        command, reader = (self._training(), "reader") if training else self._commands.test_reader()
        job = Job(self._context, training, {key.casefold() for key in overridden})
        setting = command.block.require(reader)
        add_reader(job, command.block.block(setting))
        if not command.trains:
            job.take_from(command.block)
        self._warn_of_unused_settings()
        return job.finished(f"the {setting.name} of {command.name} ({setting.place})")

    def dropout_rate(self) -> float | None:
        command = self._commands.training()
        return None if command is None else dropout_rate(command)

    def _training(self) -> Command:
        if command := self._commands.training():
            return command
        raise ConvertorError(f"{self._path}: it has no train command", "name the training data on the command line")

    def _warn_of_unused_settings(self) -> None:
        """A setting at the top does not reach into a block that has its own, which is easily forgotten."""
        for name in self._unknown:
            setting, variable = self._root.own(name), f"${name}$"
            is_used = setting is None or setting.is_used or name.casefold() == "currentdirectory"
            if not is_used and not self._context.budget.has_read(variable):
                self._context.warn(
                    f"--set {name} has no effect: the config has no {variable}, and no reader inherits {name}; "
                    "a setting inside a command is written as in Test=[reader=[file=test.txt]]"
                )
