"""From the text `NAME[:KEY=VALUE,...]` to a registered pass."""

from __future__ import annotations

import dataclasses
import re
from typing import Any, Literal, get_args, get_origin, get_type_hints

from convertor.core.errors import ConvertorError, suggestion
from convertor.core.hooks import Pass
from convertor.core.registry import imported, installed

_FLAGS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def pass_from_text(text: str) -> Pass:
    name, _, settings = (part.strip() for part in text.partition(":"))
    passes = installed().passes
    if name not in passes:
        raise ConvertorError(
            f"there is no pass {name!r}", suggestion(name, passes) or f"the passes are {', '.join(passes)}"
        )
    cls = imported(passes[name])
    fields = (
        {field.name: field for field in dataclasses.fields(cls) if field.init} if dataclasses.is_dataclass(cls) else {}
    )
    options = {}
    # A comma starts the next option only where a key follows, so a value may hold commas.
    for setting in re.split(r",(?=\s*[\w-]+\s*=)", settings) if settings else ():
        key, equals, value = (part.strip() for part in setting.partition("="))
        key = key.replace("-", "_")
        if key not in fields or not equals:
            hint = f"its options are {', '.join(f'{field}=...' for field in fields)}" if fields else "it takes none"
            raise ConvertorError(f"pass {name!r} has no option {setting.strip()!r}", hint)
        try:
            options[key] = _parse(value, get_type_hints(cls)[key])
        except (KeyError, ValueError) as error:
            raise ConvertorError(f"pass {name!r}: {key} cannot be {value!r}", f"it is {fields[key].type}") from error
    for key, field in fields.items():
        if key not in options and field.default is field.default_factory:  # Both MISSING.
            raise ConvertorError(f"pass {name!r} needs the option {key!r}", f"write {name}:{key}=VALUE")
    return cls(**options)


def _parse(text: str, hint: Any) -> Any:
    if get_origin(hint) is Literal:
        return {str(choice): choice for choice in get_args(hint)}[text]
    kind = next((each for each in get_args(hint) if each is not type(None)), hint)
    return _FLAGS[text.lower()] if kind is bool else kind(text)
