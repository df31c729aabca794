import numpy as np
import pytest

from convertor import ConvertorError
from convertor_cntk_v2 import looks_like_v2
from plugins.cntk_v2.encoding import COMBINE, Stored, floats, framed, function, model, parameter, read, varint

NUMBERS = np.array([[1, -2, 3], [-100, 0, 127]])


def holding(*tensors):
    uids = [f"W{index}" for index in range(len(tensors))]
    return model(list(map(parameter, uids, tensors)), [function("C", COMBINE, *uids)])


def assert_holds(data, *expected):
    for value, array in zip(read(data).graph.parameters, expected, strict=True):
        np.testing.assert_array_equal(value.tensor.numpy(), array, strict=True)


@pytest.mark.parametrize(
    ("code", "stored", "dtype"), [(1, "<f4", "f4"), (2, "<f8", "f8"), (4, "<f4", "f2"), (5, "i1", "i1")]
)
def test_column_major_elements_are_the_row_major_array(code, stored, dtype):
    assert_holds(holding(Stored(code, (3, 2), NUMBERS.astype(stored).tobytes())), NUMBERS.astype(dtype))


def test_int16_is_stored_as_zigzag_varints():
    numbers = [0, -1, 63, 64, -8193, 32767, -32768]
    elements = b"".join(varint(2 * number if number >= 0 else -2 * number - 1) for number in numbers)
    assert_holds(holding(Stored(6, (7,), elements)), np.array(numbers, np.int16))


def test_framed_tensors_follow_the_message_in_order():
    halves = np.stack([NUMBERS.astype("<f2"), np.full((2, 3), 777, "<f2")], axis=-1)
    arrays = [NUMBERS.astype("i1"), NUMBERS.astype("<f4"), -NUMBERS.astype("<f4"), halves, NUMBERS.astype("<f8")]
    message = holding(*(Stored(code, (3, 2), None) for code in (5, 1, 1, 4, 2)))
    data = framed(message, b"".join(array.tobytes() for array in arrays))
    assert looks_like_v2(memoryview(data))
    assert_holds(data, *arrays[:3], halves[..., 0], arrays[4])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (holding(Stored(1, (3,), bytes(8))), "'W0': 8 bytes do not hold float32"),
        (holding(Stored(1, (3,), None)), "0 bytes do not hold"),
        (holding(Stored(6, (1,), b"\x01\x80")), "do not hold int16"),
        (holding(Stored(1, (0, 2**62), b"")), "cannot have the shape"),
        (holding(Stored(1, (-1, -1), bytes(4))), "cannot have the shape"),
        (holding(Stored(3, (1,), bytes(4))), "unknown element type 3"),
        (holding(floats(3)._replace(storage=1)), "sparse"),
        (framed(holding(Stored(1, (3,), None)), bytes(11)), "'W0' needs 12 bytes, but 11 remain"),
        (framed(holding(Stored(1, (3,), None)), bytes(13)), "last 1 bytes belong to no parameter"),
        (framed(holding(Stored(6, (3,), None)), bytes(3)), "half of each int16"),
        (framed(holding(floats(3)), b"")[:-1], "truncated"),
        (b"ktnc\x01", "truncated"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_a_tensor_that_cannot_be_right_is_refused(data, message):
    with pytest.raises(ConvertorError, match=message):
        read(data)
