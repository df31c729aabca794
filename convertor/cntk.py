"""The `cntk` dialect, for plugins that read it, write it or add an operator to it."""

from convertor.dialects.cntk.binding import USER_DOMAIN
from convertor.dialects.cntk.operator import Operator

__all__ = ["USER_DOMAIN", "Operator"]
