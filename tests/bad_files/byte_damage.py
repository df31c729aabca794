"""Ways to damage a file. Each takes the content and a `random.Random`, and gives the new content."""

import re
from contextlib import suppress

_SIZES = (0, 1, 2, 3, 31, 33, 65, 1000, 10**5, 2**20, 2**24, 2**27, 2**30, 2**31 - 1, 2**31, 2**32, 2**40, 2**62)
INTEGERS = (*_SIZES, 2**63 - 1, 2**64 - 1, -1, -2, -3, -65, -(10**5), -(2**27), -(2**31), -(2**63))
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5


def truncate(content, rng):
    return content[: rng.randrange(len(content))]


def flip(content, rng):
    changed = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        changed[rng.randrange(len(changed))] = rng.choice([0, 1, 0x7F, 0xFF, rng.randrange(256)])
    return bytes(changed)


def splice(content, rng):
    """Lose or repeat a stretch."""
    start = rng.randrange(len(content))
    return content[:start] + content[max(0, start + rng.choice([-1, 1]) * rng.randint(1, 64)) :]


def fixed_integer(content, rng):
    """Overwrite what looks like a small integer, rather than a weight or the end of a name."""
    start = rng.choice([match.start() for match in re.finditer(rb"(?=[\x01-\x1f]\0\0\0|\0{8})", content)] or [0])
    width = rng.choice([4, 8]) if content[start + 4 : start + 8] == bytes(4) else 4
    return content[:start] + (rng.choice(INTEGERS) % 256**width).to_bytes(width, "little") + content[start + width :]


def written_number(content, rng):
    """Change a number within a drawing's or a header's fields."""
    fields = re.finditer(rb'\b(?:attributes|type|value)="(?:[^"\\]|\\.)*"|input=\d+|\[[\d, ]+\]', content)
    spans = [number.span() for field in fields for number in re.compile(rb"-?\b\d+").finditer(content, *field.span())]
    start, end = rng.choice(spans or [(0, 0)])
    return content[:start] + str(rng.choice([*INTEGERS, 0.5, "1e999", "", "9" * 5000])).encode() + content[end:]


def swap_words(content, rng):
    """Put one operator, type or node in place of another."""
    pattern = rng.choice([rb'\bop="\w+"', rb"\bn\d+\b", rb'\btype="[^"]*"', rb'\battributes="(?:[^"\\]|\\.)*"'])
    words = list(re.finditer(pattern, content))
    if not words:
        return flip(content, rng)
    old, new = rng.choice(words), rng.choice(words)
    return content[: old.start()] + new[0] + content[old.end() :]


def text_field(content, rng):
    """In protobuf's text format: change a number, drop or repeat a field, or put one name in place of another."""
    found = list(re.finditer(rb'(\w+: |(?<=\d, ))("\w*"|[-\w.]+)', content))
    old = rng.choice(found)
    others = [each[2] for each in found if each[2][:1] == b'"']
    numbers = [*INTEGERS, *range(-4, 9), *range(5), "nan", "inf", "1e-45"]
    new = old[1] + (rng.choice(others) if old[2][:1] == b'"' else str(rng.choice(numbers)).encode())
    return content[: old.start()] + rng.choice([new] * 6 + [b"", old[0] + b" " + old[0]]) + content[old.end() :]


def header_number(content, rng):
    """Like `written_number`, and the length in front of a safetensors header stays true."""
    end = 8 + int.from_bytes(content[:8], "little")
    header = written_number(content[8:end], rng)
    return len(header).to_bytes(8, "little") + header + content[end:]


def protobuf_field(content, rng):
    """Change, drop or repeat a field, and keep the lengths around it true, so that the damage gets past the parser."""
    message = _fields(content)
    places, pending = [], [message]
    while pending:
        fields = pending.pop()
        places += [(fields, index) for index in range(len(fields))]
        pending += [body for _, body in fields if isinstance(body, list)]
    numeric = [(fields, index) for fields, index in places if fields[index][0] & 7 == _VARINT]
    fields, index = rng.choice(numeric if rng.random() < 0.5 and numeric else places)
    tag, body = fields[index]
    alike = [other[at] for other, at in places if other[at][0] == tag and isinstance(other[at][1], bytes)]
    choices = [[], [(tag, body)] * rng.choice([2, 70])]
    if tag & 7 == _VARINT:
        choices += [[(tag, _varint(rng.choice(INTEGERS)))]] * 10
    elif isinstance(body, bytes):
        choices += [[rng.choice(alike)], [(tag, _varint(rng.choice(INTEGERS)) + body[1:])]] * 2
    fields[index : index + 1] = rng.choice(choices)
    return _encoded(message)


def _varint(number):
    number %= 2**64
    groups = [number >> shift & 127 for shift in range(0, max(1, number.bit_length()), 7)]
    return bytes([group | 128 for group in groups[:-1]] + groups[-1:])


def _read_varint(data, start):
    end = start + 1
    while data[end - 1] & 128:
        end += 1
    return sum((byte & 127) << 7 * index for index, byte in enumerate(data[start:end])), end


def _fields(data):
    """The tag and the body of each field. A body that parses as a message is such a list again."""
    fields, start = [], 0
    while start < len(data):
        tag, start = _read_varint(data, start)
        if tag & 7 == _DELIMITED:
            size, start = _read_varint(data, start)
        else:
            size = _read_varint(data, start)[1] - start if tag & 7 == _VARINT else {_FIXED64: 8, _FIXED32: 4}[tag & 7]
        body, start = data[start : start + size], start + size
        if start > len(data) or tag < 8:
            raise LookupError
        if tag & 7 == _DELIMITED and not re.fullmatch(rb"[ -~]*", body):
            with suppress(LookupError):
                body = _fields(body)
        fields.append((tag, body))
    return fields


def _encoded(fields):
    parts = []
    for tag, body in fields:
        data = _encoded(body) if isinstance(body, list) else body
        parts += [_varint(tag), _varint(len(data)) * (tag & 7 == _DELIMITED), data]
    return b"".join(parts)


BLIND = (truncate, flip, splice)
KNOWING = {
    "caffe": (protobuf_field,),
    "prototxt": (text_field,),
    "cntk-v1": (fixed_integer,),
    "cntk-v2": (protobuf_field,),
    "onnx": (protobuf_field,),
    "dbn": (fixed_integer,),
    "dot": (written_number, swap_words),
    "safetensors": (header_number,),
}
