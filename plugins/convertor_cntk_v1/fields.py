"""`records.py` describes each payload once, as calls on `Fields`. `Decoder` reads with them, and `Encoder` writes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from convertor import ConvertorError
from convertor.ir import DType, SparseTensor, Tensor
from convertor_cntk_v1.codecs import ELEMENTS
from convertor_cntk_v1.matrices import matrix_pieces, read_matrix
from convertor_cntk_v1.primitives import UNPACKABLE, Codec, Cursor, Malformed

REQUIRED: Any = object()


class Fields(ABC):
    """A record's payload. Attributes decide what the node computes; extras are kept only to write the same bytes.

    Each `default` is what is written for a node that lacks the field.
    """

    def __init__(self, version: int, dtype: DType) -> None:
        self.version = version
        self.dtype = dtype

    @property
    def element(self) -> Codec:
        return ELEMENTS[self.dtype]

    @abstractmethod
    def attribute(self, name: str, codec: Codec, default: Any = REQUIRED) -> Any:
        """A field that is an attribute."""

    @abstractmethod
    def joint(self, codec: Codec, **defaults: Any) -> Any:
        """A field that holds a tuple of several attributes."""

    @abstractmethod
    def implied(self, name: str, value: Any, default: Any) -> None:
        """An attribute that this layout does not store, and that can therefore only be `value`."""

    @abstractmethod
    def extra(self, name: str, codec: Codec, default: Any) -> Any:
        """A field that does not change what the node computes."""

    @abstractmethod
    def variant(self, name: str, default: bool) -> bool:
        """Which of two layouts the record has, where the version does not say. The reader tries False first."""

    @abstractmethod
    def matrix(self, name: str, shape: tuple[int, ...] | None = None) -> None:
        """An attribute that is a tensor."""

    def since(self, version: int, name: str, codec: Codec, default: Any) -> None:
        """An attribute that is stored from `version` on."""
        if self.version >= version:
            self.attribute(name, codec, default)
        else:
            self.implied(name, default, default)


class Decoder(Fields):
    def __init__(self, cursor: Cursor, version: int, dtype: DType, guess: bool = False) -> None:
        super().__init__(version, dtype)
        self.cursor = cursor
        self.attributes: dict[str, Any] = {}
        self.extras: dict[str, Any] = {}
        self.guess = guess
        self.guessed = False

    def _read(self, key: str, codec: Codec) -> Any:
        start = self.cursor.offset
        value = codec.read(self.cursor)
        if codec.lossy:
            spelling = self.cursor.data[start : self.cursor.offset]
            try:
                is_usual = codec.pack(value) == spelling
            except UNPACKABLE:
                is_usual = False
            if not is_usual:
                self.extras[f"{key} spelling"] = bytes(spelling)
        return value

    def attribute(self, name: str, codec: Codec, default: Any = REQUIRED) -> Any:
        value = self._read(name, codec)
        if value is not None or default is not None:
            self.attributes[name] = value
        return value

    def joint(self, codec: Codec, **defaults: Any) -> Any:
        values = self._read(next(iter(defaults)), codec)
        self.attributes.update((name, value) for name, value in zip(defaults, values, strict=True) if value is not None)
        return values

    def implied(self, name: str, value: Any, default: Any) -> None:
        if value != default:
            self.attributes[name] = value

    def extra(self, name: str, codec: Codec, default: Any) -> Any:
        value = self.extras[name] = self._read(name, codec)
        return value

    def variant(self, name: str, default: bool) -> bool:
        self.guessed = True
        self.extras[name] = self.guess
        return self.guess

    def matrix(self, name: str, shape: tuple[int, ...] | None = None) -> None:
        self.attributes[name], self.extras["matrix"] = read_matrix(self.cursor, self.dtype, shape)


class Encoder(Fields):
    """Refuses whatever it cannot store, so that no attribute is lost."""

    def __init__(
        self,
        write: Callable[[bytes | memoryview], object],
        version: int,
        dtype: DType,
        attributes: Mapping[str, Any],
        extras: Mapping[str, Any],
    ) -> None:
        super().__init__(version, dtype)
        self.write = write
        self.unwritten = dict(attributes)
        self.extras = extras

    def finish(self) -> None:
        for name, value in self.unwritten.items():
            raise self._cannot_hold(name, value)

    def _cannot_hold(self, name: str, value: Any) -> ConvertorError:
        return ConvertorError(f"a version {self.version} file cannot hold its {name} = {value!r}")

    def _take(self, name: str, default: Any) -> Any:
        value = self.unwritten.pop(name, default)
        if value is REQUIRED:
            raise ConvertorError(f"it lacks the attribute {name!r}")
        return value

    def _write(self, key: str, codec: Codec, value: Any) -> Any:
        spelling = self.extras.get(f"{key} spelling")
        if spelling is not None:
            with suppress(Malformed):
                # By repr, a NaN equals itself and 0.0 differs from -0.0.
                if repr(codec.read(Cursor(memoryview(spelling)))) == repr(value):
                    self.write(spelling)
                    return value
        try:
            packed = codec.pack(value)
        except UNPACKABLE:
            raise self._cannot_hold(key, value) from None
        self.write(packed)
        return value

    def attribute(self, name: str, codec: Codec, default: Any = REQUIRED) -> Any:
        return self._write(name, codec, self._take(name, default))

    def joint(self, codec: Codec, **defaults: Any) -> Any:
        values = tuple(self._take(name, default) for name, default in defaults.items())
        return self._write(next(iter(defaults)), codec, values)

    def implied(self, name: str, value: Any, default: Any) -> None:
        if (wanted := self._take(name, default)) != value:
            raise self._cannot_hold(name, wanted)

    def extra(self, name: str, codec: Codec, default: Any) -> Any:
        return self._write(name, codec, self.extras.get(name, default))

    def variant(self, name: str, default: bool) -> bool:
        return bool(self.extras.get(name, default))

    def matrix(self, name: str, shape: tuple[int, ...] | None = None) -> None:
        tensor = self._take(name, REQUIRED)
        if not isinstance(tensor, Tensor | SparseTensor) or tensor.dtype is not self.dtype:
            raise ConvertorError(f"its {name} is no tensor of {self.dtype}")
        for piece in matrix_pieces(tensor, self.extras.get("matrix")):
            self.write(piece)
