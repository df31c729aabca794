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
from convertor_cntk_config.text import Source, Span

# Such a value is taken whole, so that a path may hold commas and brackets.
_PLAIN_SETTING = re.compile(r'\s*([\w.-]+)\s*=\s*(?![\s\[{("])([^=]*)')


class CntkConfig:
    def __init__(self, source: ConfigSource) -> None:
        self._path, self._context = source.path, Context(Folders(source.path, source.warn, source.note), source.warn)
        spans = [Source(each, f"--set {each[:80]}").whole for each in source.settings]
        # The includes at the top may use a variable that only --set gives, so the settings are read before and after.
        early = Block("--set", [], self._context)
        for span in spans:
            _apply(span, early, includes=False)
        if directory := early.own("currentDirectory"):
            self._context.folders.working = Path(directory.text.replace("\\", "/"))
        self._root = Block("the config", [self._context.budget.read(source.path)], early, inherits=False)
        self._root.detach()
        known = {each.name.casefold() for each in self._root.settings}
        for span in spans:
            _apply(span, self._root, includes=True)
        self._commands = Commands(self._root, str(source.path))
        for each in early.settings:
            if each.name.casefold() not in known and not self._commands.has(each.name):
                self._context.overrides[each.parts[-1]] = each.name

    def data(self, *, training: bool, overridden: Collection[str] = ()) -> ConfigData:
        command, reader = (self._training(), "reader") if training else self._commands.test_reader()
        job = Job(self._context, training, {key.casefold() for key in overridden})
        setting = command.block.require(reader)
        add_reader(job, command.block.block(setting))
        if not command.trains:
            job.take_from(command.block)
        if command.actions == {"write"}:  # CNTK then read whole sequences, whatever frameMode said.
            job.cuts_sequences = None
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
        for value, name in self._context.overrides.items():
            if value not in self._context.used and not self._context.budget.has_read(f"${name}$"):
                self._context.warn(
                    f"{value.place}: {name} has no effect on the data: no reader takes it from there, and the config "
                    f"has no ${name}$"
                )


def _apply(setting: Span, block: Block, *, includes: bool) -> None:
    if "=" not in setting.text:
        raise setting.error("it is not NAME=VALUE")
    plain = _PLAIN_SETTING.fullmatch(setting.text)
    if plain is None:
        block.add(setting)
    elif plain[1].casefold() not in ("configfile", "include"):
        block.put(plain[1], setting.part(*plain.span(2)))
    elif includes:
        block.include(setting.part(*plain.span(2)))
