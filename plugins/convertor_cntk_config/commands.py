"""Chooses the command whose reader has the test data, or the training data."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

from convertor import ConvertorError
from convertor_cntk_config.blocks import Block

_TEST, _WRITE, _TRAIN = {"test", "eval"}, {"cv", "write"}, {"train", "trainrnn", "adapt"}


@dataclass(frozen=True)
class Command:
    block: Block
    actions: frozenset[str]

    @classmethod
    def of(cls, block: Block) -> Command:
        action = block.get("action")
        return cls(
            block, frozenset(item.text.casefold() for item, _ in action.items()) if action else frozenset({"train"})
        )

    @property
    def name(self) -> str:
        return self.block.name

    @property
    def trains(self) -> bool:
        return bool(self.actions & _TRAIN)


class Commands:
    """`listed` are those that cntk.exe would run. `is_chosen` says that --set gave the list."""

    def __init__(self, root: Block, name: str) -> None:
        self._root, self._name = root, name
        command = root.own("command")
        self._is_chosen = command is not None and not command.parts[-1].source.files
        blocks = {
            each.name.casefold(): root.block(each) for each in root.settings if each.parts[-1].first in ("[", "{")
        }
        runnable = [block for block in blocks.values() if block.own("action")]
        self._all = [Command.of(each) for each in runnable or blocks.values() if runnable or each.own("reader")]
        if not self._all and not command and root.own("reader"):  # Such a file was included by others.
            self._all = [Command(root, frozenset(_TEST | _TRAIN))]
        self._listed: list[Command] = []
        for key, item in {item.text.casefold(): item for item, _ in (command.items() if command else ())}.items():
            if key not in blocks:
                raise item.error(f"there is no command {item.text[:80]!r}", self._choices(self._all))
            self._listed.append(Command.of(blocks[key]))

    def has(self, name: str) -> bool:
        return any(each.name == name for each in self._all + self._listed)

    def test_reader(self) -> tuple[Command, str]:
        """The command, and the name of its reader block."""
        groups = [self._listed] if self._is_chosen else [self._listed, self._all]
        for actions, group in product((_TEST, _WRITE), groups):
            if found := _with(group, actions):
                if len(found) > 1:
                    self._warn(f"the data comes from the command {found[0].name}; {self._choices(found)}")
                return found[0], "reader"
        for reader, group in product(("reader",) if self._is_chosen else ("cvReader", "reader"), groups):
            if found := [each for each in group if each.block.get(reader)]:
                if not self._is_chosen:
                    self._warn(f"it has no test command, so the data comes from the {reader} of {found[-1].name}")
                return found[-1], reader
        raise ConvertorError(f"{self._name}: it has no command with a reader to run", self._choices(self._all))

    def training(self) -> Command | None:
        """Earlier train commands are pretraining, so the last one made the model."""
        found = _with(self._listed, _TRAIN) or _with(self._all, _TRAIN)
        return found[-1] if found else None

    def _warn(self, message: str) -> None:
        self._root.context.warn(f"{self._name}: {message}")

    def _choices(self, commands: list[Command]) -> str | None:
        names = ", ".join(each.name for each in commands[:20])
        return f"--set command=NAME chooses among {names}" if names else None


def _with(commands: list[Command], actions: set[str]) -> list[Command]:
    return [each for each in commands if each.actions & actions]


def dropout_rate(command: Command) -> float | None:
    """The rate of the last epoch. A schedule's last number holds for all later epochs."""
    sgd = command.block.get("SGD")
    if sgd is None:
        return None
    settings = command.block.block(sgd)
    if (setting := settings.get("dropoutRate")) is None:
        return 0.0
    schedule = setting.schedule()
    rate = schedule[-1][0]
    if len(schedule) > 1 and (epochs := settings.get("maxEpochs")):
        left = epochs.integer()
        rate = next((rate for rate, repeats in schedule if (left := left - repeats) <= 0), rate)
    if not 0 <= rate < 1:
        raise setting.error(f"must be at least 0 and below 1, not {rate:g}")
    return rate
