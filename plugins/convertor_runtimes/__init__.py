"""The runtimes that `--runtime` knows. Those with a runner were tried; the others follow their makers' documents."""

from collections.abc import Callable

import convertor


@convertor.hookimpl
def register_runtimes(register: Callable[[convertor.Runtime], None]) -> None:
    from convertor_runtimes.runtimes import RUNTIMES  # Most commands need none of them.

    for runtime in RUNTIMES:
        register(runtime)
