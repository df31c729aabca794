"""The options of passes and formats: from the text `NAME[:KEY=VALUE,...]` to a dataclass."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Mapping
from enum import Enum
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin, get_type_hints

from convertor.core.errors import ConvertorError, suggestion
from convertor.core.formats import Format
from convertor.core.hooks import Pass
from convertor.core.options import Options
from convertor.core.registry import imported, installed

if TYPE_CHECKING:
    from convertor.core.data_formats import DataFormat

_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def pass_from_text(text: str) -> Pass:
    name, _, settings = (part.strip() for part in text.partition(":"))
    passes = installed().passes
    if name not in passes:
        raise ConvertorError(
            f"there is no pass {name!r}", suggestion(name, passes) or f"the passes are {', '.join(passes)}"
        )
    return _instance(imported(passes[name]), "pass", name, _split(settings))


def format_settings(format: Format, typed: str | None, options: Options) -> Any:
    """What the writer gets as `target.options`. `typed` is the value of -t, which may end in `:KEY=VALUE,...`."""
    cls, given = imported(format.options), options.target_options
    if cls and isinstance(given, cls):
        given = {name: getattr(given, name) for name in _fields_of(cls)}
    elif not isinstance(given, Mapping | None):
        raise ConvertorError(f"target_options must be a mapping or the options of the format {format.name}")
    settings = {**(given or {}), **_split((typed or "")[len(format.name) :].partition(":")[2].strip())}
    if options.external_data and "external_data" in _fields_of(cls):
        settings["external_data"] = True
    return _instance(cls, "format", format.name, settings)


def reader_settings(given: Mapping[str, Any] | str | None) -> dict[str, Any]:
    """The value of `reader=`, which may be the text of --reader."""
    return _split(given.strip()) if isinstance(given, str) else dict(given or {})


def data_format_settings(format: DataFormat, *settings: Mapping[str, Any]) -> Any:
    """What the reader gets as `source.options`. Later settings override earlier ones."""
    return reader_options(imported(format.options), format.name, *settings)


def reader_options(cls: Any, format: str, *settings: Mapping[str, Any]) -> Any:
    names = {_folded(name): name for name in _fields_of(cls)}
    given = {names.get(_folded(key), key): value for each in settings for key, value in each.items()}
    return _instance(cls, "data format", format, given, reader_key)


def takes_key(format: DataFormat, key: str) -> bool:
    return has_key(imported(format.options), key)


def has_key(cls: Any, key: str) -> bool:
    return _folded(key) in map(_folded, _fields_of(cls))


def reader_key(field: str) -> str:
    """A field's name as CNTK spells its keys."""
    return re.sub(r"_(\w)", lambda found: found[1].upper(), field.rstrip("_"))


def _folded(key: str) -> str:
    return re.sub(r"[-_]", "", key).casefold()


def writer_options(format: Format) -> tuple[str, ...]:
    """The fields of `Options` that the format's writer consumes."""
    takes_data = "external_data" in _fields_of(imported(format.options))
    return ("target_options", "external_data") if takes_data else ("target_options",)


def _fields_of(cls: Any) -> dict[str, dataclasses.Field[Any]]:
    return {each.name: each for each in dataclasses.fields(cls) if each.init} if dataclasses.is_dataclass(cls) else {}


def described_options(cls: Any) -> list[dict[str, Any]]:
    """The name, type and default of each option, as text that could be typed. The default may be None."""
    hints = get_type_hints(cls) if cls else {}
    return [
        {"name": name, "type": _type_text(hints[name]), "default": _default_text(field.default)}
        for name, field in _fields_of(cls).items()
    ]


def _default_text(default: Any) -> str | None:
    if default is None or default is dataclasses.MISSING:
        return None
    return str(default).lower() if isinstance(default, bool) else str(getattr(default, "value", default))


def _is_required(field: dataclasses.Field[Any]) -> bool:
    return field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING


def _split(settings: str) -> dict[str, str]:
    pairs = {}
    # A comma starts the next option only where a key follows, so a value may hold commas.
    for setting in re.split(r",(?=\s*[\w-]+\s*=)", settings) if settings else ():
        key, equals, value = (part.strip() for part in setting.partition("="))
        pairs[key.replace("-", "_") if equals else f"{key} (without =VALUE)"] = value
    return pairs


def _instance(cls: Any, kind: str, name: str, settings: Mapping[str, Any], spell: Callable[[str], str] = str) -> Any:
    fields, values = _fields_of(cls), {}
    for key, value in settings.items():
        if key not in fields:
            hint = (
                f"its options are {', '.join(f'{spell(field)}=...' for field in fields)}" if fields else "it takes none"
            )
            raise ConvertorError(f"{kind} {name!r} has no option {key!r}", hint)
        annotation = get_type_hints(cls)[key]
        try:
            values[key] = _parse(value, annotation) if isinstance(value, str) else value
        except (KeyError, ValueError) as error:
            raise ConvertorError(
                f"{kind} {name!r}: {spell(key)} cannot be {value!r}", f"it is {_type_text(annotation)}"
            ) from error
    if missing := [key for key, field in fields.items() if key not in values and _is_required(field)]:
        key, lead = spell(missing[0]), "--reader " if kind == "data format" else f"{name}:"
        raise ConvertorError(f"{kind} {name!r} needs the option {key!r}", f"write {lead}{key}=VALUE")
    try:
        return cls and cls(**values)
    except ValueError as error:  # From the dataclass's own checks.
        raise ConvertorError(f"{kind} {name!r}: {error}") from error


def _type_text(hint: Any) -> str:
    if get_origin(hint) is Literal or (isinstance(hint, type) and issubclass(hint, Enum)):
        return " or ".join(str(each) for each in get_args(hint) or [choice.value for choice in hint])
    if choices := [each for each in get_args(hint) if each is not type(None)]:
        return " or ".join(map(_type_text, choices))
    return getattr(hint, "__name__", str(hint))


def _parse(text: str, hint: Any) -> Any:
    if get_origin(hint) is Literal:
        return {str(choice).casefold(): choice for choice in get_args(hint)}[text.casefold()]
    if choices := [each for each in get_args(hint) if each is not type(None)]:
        return _parse(text, choices[0])
    return _BOOLEANS[text.lower()] if hint is bool else hint(text)
