"""Finds the installed plugins and collects what they register."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from importlib.metadata import entry_points
from operator import attrgetter
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import pluggy

from convertor.core import hooks
from convertor.core.errors import ConvertorError, suggestion
from convertor.core.formats import Format

if TYPE_CHECKING:
    from convertor.core.configs import ConfigFormat
    from convertor.core.data_formats import DataFormat
    from convertor.core.runtimes import Runtime
    from convertor.core.trainers import Trainer
    from convertor.dialects.cntk.operator import Operator

_AnyFormat = TypeVar("_AnyFormat", Format, "DataFormat", "ConfigFormat")
_OWN_DISTRIBUTION = "model-convertor"


class PluginOperator(NamedTuple):
    declaration: type[Operator]
    lowering: Callable[..., Any] | None


class Registry:
    """The formats, passes and operators of a set of plugins. A broken plugin becomes one of the `warnings`."""

    def __init__(self) -> None:
        self.warnings: list[str] = []
        self._plugins: list[str] = []
        self._manager = pluggy.PluginManager(hooks.PROJECT)
        self._manager.add_hookspecs(hooks)

    def add(self, name: str, load: Callable[[], object]) -> None:
        try:
            self._manager.register(plugin := load(), name)
        except (Exception, SystemExit) as error:
            self._broken(name, error)
        else:
            self._plugins.append(name)
            self._warn_of_ignored_hooks(name, plugin)

    def _warn_of_ignored_hooks(self, name: str, plugin: object) -> None:
        """pluggy silently ignores a hook that is misspelt, or that lacks its decorator."""
        known = [hook for hook, caller in vars(self._manager.hook).items() if caller.has_spec()]
        marked = {
            caller.name: implementation
            for caller in self._manager.get_hookcallers(plugin) or ()
            for implementation in caller.get_hookimpls()
            if implementation.plugin is plugin
        }
        for hook, implementation in marked.items():
            if hook not in known and not implementation.optionalhook:
                near = suggestion(hook, known, most=1) or f"the hooks are {', '.join(known)}"
                self.warnings.append(f"plugin {name!r} implements {hook!r}, which is not a hook; {near}")
        for hook in known:
            if hook not in marked and hasattr(plugin, hook):
                self.warnings.append(f"plugin {name!r} defines {hook!r} without @convertor.hookimpl; it is ignored")

    @cached_property
    def formats(self) -> dict[str, Format]:
        return self._collect("register_formats", {}, lambda format: (format.name, format))

    @cached_property
    def data_formats(self) -> dict[str, DataFormat]:
        """The fallbacks come last, and only under names that no other format has."""
        found = self._collect("register_data_formats", {}, lambda format: (format.name, format), attrgetter("fallback"))
        return dict(sorted(found.items(), key=lambda item: item[1].fallback))

    @cached_property
    def config_formats(self) -> dict[str, ConfigFormat]:
        return self._collect("register_config_formats", {}, lambda format: (format.name, format))

    @cached_property
    def runtimes(self) -> dict[str, Runtime]:
        return self._collect("register_runtimes", {}, lambda runtime: (runtime.name, runtime))

    @cached_property
    def passes(self) -> dict[str, type[hooks.Pass] | str]:
        return self._collect("register_passes", {}, lambda name, cls: (name, cls))

    @cached_property
    def trainers(self) -> dict[str, type[Trainer] | str]:
        return self._collect("register_trainers", {}, lambda name, cls: (name, cls))

    @cached_property
    def operators(self) -> dict[str, PluginOperator]:
        return self._collect(
            "register_operators", {}, lambda cls, lowering=None: (cls.op, PluginOperator(cls, lowering))
        )

    def format_named(self, name: str) -> Format:
        for format in self.formats.values():
            if format.name.casefold() == name.casefold():
                return format
        hint = suggestion(name, self.formats) or f"the formats are {', '.join(self.formats)}"
        raise ConvertorError(f"there is no format {name!r}", hint)

    def runtime_named(self, name: str) -> Runtime:
        """The runtime, or the one of its variants that is installed."""
        for runtime in self.runtimes.values():
            if runtime.name.casefold() == name.casefold():
                variants = map(self.runtime_named, runtime.variants)
                return next((each for each in variants if each.version() is not None), runtime)
        hint = suggestion(name, self.runtimes) or f"the runtimes are {', '.join(self.runtimes)}"
        raise ConvertorError(f"there is no runtime {name!r}", hint)

    def format_of_content(self, data: memoryview) -> Format | None:
        return self._recognised(self.formats, data)

    def data_format_of_content(self, head: bytes) -> DataFormat | None:
        return self._recognised(self.data_formats, head)

    def config_format_of_content(self, head: bytes) -> ConfigFormat | None:
        return self._recognised(self.config_formats, head)

    def _recognised(self, formats: dict[str, _AnyFormat], data: Any) -> _AnyFormat | None:
        for format in formats.values():
            try:
                if format.sniff is not None and format.sniff(data):
                    return format
            except Exception as error:
                self._broken(format.name, error)
        return None

    def writable_format(self, path: Path, name: str | None, preferred: Sequence[str] = ()) -> Format:
        """The format called `name`, which may end in `:KEY=VALUE,...`; or else the one for the path's ending.

        If several formats have that ending, the first of those in `preferred` is taken.
        """
        if name and name not in self.formats:
            name = name.partition(":")[0].strip() or name
        format = self.format_named(name) if name else self._format_of_ending(path, preferred)
        if format.writer is None:
            hint = "`convertor formats` lists those that can be written"
            raise ConvertorError(f"the format {format.name} can only be read", hint)
        return format

    def _format_of_ending(self, path: Path, preferred: Sequence[str]) -> Format:
        writable = {name: format for name, format in self.formats.items() if format.writer}
        for name in [*preferred, *writable]:
            if name in writable and writable[name].has_ending_of(path):
                return writable[name]
        endings = ", ".join(dict.fromkeys(suffix for format in writable.values() for suffix in format.suffixes))
        raise ConvertorError(f"{path}: its ending names no format to write", f"use one of {endings}, or -t FORMAT")

    def _collect(
        self,
        hook: str,
        found: dict[str, Any],
        entry: Callable[..., tuple[str, Any]],
        gives_way: Callable[[Any], bool] = lambda item: False,
    ) -> dict[str, Any]:
        """Call the hook plugin by plugin, as pluggy's own call would stop at the first failure."""
        implementations = getattr(self._manager.hook, hook).get_hookimpls()
        # In the order of registration: pluggy's would let a `trylast` plugin take the name of a built-in format.
        for implementation in [each for name in self._plugins for each in implementations if each.plugin_name == name]:
            plugin = implementation.plugin_name

            def register(*args: Any, plugin: str = plugin, **keywords: Any) -> None:
                name, item = entry(*args, **keywords)
                if name in found and gives_way(found[name]):
                    del found[name]
                if found.setdefault(name, item) is not item:
                    self.warnings.append(f"plugin {plugin!r} registers {name!r}, which is taken; it is ignored")

            try:
                implementation.function(*[register for _ in implementation.argnames])
            except Exception as error:
                self._broken(plugin, error)
        return found

    def _broken(self, plugin: str, error: BaseException) -> None:
        self.warnings.append(f"plugin {plugin!r} is broken and was skipped: {type(error).__name__}: {error}")


@cache
def installed() -> Registry:
    registry = Registry()
    # Our own come first, so that another plugin cannot take over their names or files by accident.
    points = entry_points(group=hooks.PROJECT)
    for point in sorted(points, key=lambda each: (not each.dist or each.dist.name != _OWN_DISTRIBUTION, each.name)):
        registry.add(point.name, point.load)
    return registry


def imported(reference: Any) -> Any:
    """The object itself, or the one that a plugin named as "module:attribute"."""
    if not isinstance(reference, str):
        return reference
    try:
        return resolve_name(reference)
    except ConvertorError:  # The plugin knows best what is missing.
        raise
    except Exception as error:
        message = f"the plugin code {reference!r} failed to import: {type(error).__name__}: {error}"
        raise ConvertorError(message, "reinstall the plugin, with its dependencies") from error
