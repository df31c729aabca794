"""Counts the configs in CNTK's examples and tutorials whose readers convertor can follow.

python benchmarks/configs.py CNTK_REPOSITORY
"""

import re
import sys
from pathlib import Path

from convertor import ConvertorError, Report
from convertor.conversion.configs.reading import read_config


def stand_in(variable, text):
    """A value for a variable that the config expects on the command line."""
    if variable.lower() in ("command", "action"):
        return ":".join(re.findall(r"(?m)^(\w+)\s*=\s*[\[{]", text))
    return {"featuretransform": "NO_FEATURE_TRANSFORM", "dropoutrate": "0"}.get(variable.lower(), "1")


def problem(path, text):
    """Why the test data, or the training data if there is any, cannot be supplied; and whether --set was needed."""
    settings = {}
    while True:
        try:
            config = read_config(path, settings, Report())
            config.data(training=False)
            if config.dropout_rate() is not None:
                config.data(training=True)
            return None, bool(settings)
        except ConvertorError as error:
            undefined = re.search(r"the variable \$(\w+)\$ is not defined", error.message)
            if not undefined or undefined[1] in settings:
                return error.message, bool(settings)
            settings[undefined[1]] = stand_in(undefined[1], text)


def main(repository):
    results = []
    for folder in ("Examples", "Tutorials"):
        for path in sorted((repository / folder).rglob("*")):
            text = path.read_text(errors="replace") if path.suffix in (".cntk", ".config") else ""
            if re.search(r"(?im)^[^#\n]*reader\s*=", text):
                results.append(problem(path, text))
    for message in filter(None, (message for message, _ in results)):
        print(message)
    read = [needs_settings for message, needs_settings in results if message is None]
    print(f"{len(read)} of {len(results)} configs are read, {sum(read)} of them with variables from --set")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
