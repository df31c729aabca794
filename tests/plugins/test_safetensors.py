import json
import random
import struct

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import convertor
from convertor.ir import DType, Graph, Model, Node, SparseTensor, Tensor, Value, named_parameters
from convertor.ir.safetensors import _DTYPES as DTYPES
from support import CNTK

GRID = np.arange(24).reshape(2, 3, 4)


def holding(**tensors):
    graph = Graph()
    for name, tensor in tensors.items():
        graph.add_parameter(name, Tensor(tensor) if isinstance(tensor, np.ndarray) else tensor)
    return Model(graph, "cntk")


def arrays_in(path):
    return {key: value.tensor.numpy() for key, value in named_parameters(convertor.load(path).graph).items()}


def test_a_key_is_the_name_then_the_uid_then_numbered():
    body = Graph(parameters=[Value("inner"), Value("b")])
    identities = [("W", "P1"), ("W", "P2"), ("", "P3"), ("b", ""), ("", ""), ("", "gain"), ("gain", "P7"), ("", "b")]
    graph = Graph(parameters=[Value(name, uid=uid) for name, uid in identities])
    graph.add(Node("If", attributes={"then_branch": body}))
    keys = named_parameters(graph)
    assert list(keys) == ["P1", "P2", "P3", "b_2", "parameter", "gain_2", "gain", "b", "inner", "b_3"]
    assert list(keys.values()) == graph.parameters + body.parameters


def test_the_library_reads_our_arrays_however_they_lie_in_memory(tmp_path):
    arrays = {
        "bytes": GRID.astype("int8")[0, :, :3],
        "transposed": GRID.astype("float32").T,
        "strided": GRID.astype("float64")[:, ::2, ::-1],
        "broadcast": np.broadcast_to(np.float16(3), (2, 3)),
        "big-endian": GRID.astype(">i4"),
        "scalar": np.array(2.5, "float32"),
        "empty": np.zeros((0, 3), "float32"),
        'größe "\n': GRID > 4,
    }
    convertor.save(holding(**arrays), tmp_path / "w.safetensors")
    for read in (safetensors.numpy.load_file, arrays_in):
        found = read(tmp_path / "w.safetensors")
        assert found.keys() == arrays.keys()
        for name, array in arrays.items():
            assert (found[name].shape, found[name].dtype.name) == (array.shape, array.dtype.name)
            np.testing.assert_array_equal(found[name], array)
    assert all(array.flags.aligned and not array.flags.owndata for array in found.values())


def test_we_read_the_librarys_file_and_keep_its_metadata(tmp_path):
    arrays = {name: GRID.astype(name) for name in ("uint16", "int64", "float16", "float32", "complex64")}
    safetensors.numpy.save_file(arrays, tmp_path / "a.safetensors", {"format": "pt"})
    convertor.convert(tmp_path / "a.safetensors", tmp_path / "b.safetensors")
    for name, array in arrays_in(tmp_path / "b.safetensors").items():
        np.testing.assert_array_equal(array, arrays.pop(name), strict=True)
    assert not arrays
    with safetensors.safe_open(tmp_path / "b.safetensors", "numpy") as file:
        assert file.metadata() == {"format": "pt"}


@pytest.mark.parametrize("code", DTYPES)
def test_every_element_type(code, tmp_path):
    array = np.array([[1, 2, 4, 1], [4, 1, 2, 2]], "float32").astype(DTYPES[code].numpy)
    convertor.save(holding(w=array), tmp_path / "w.safetensors")
    [(_, stored)] = safetensors.deserialize((tmp_path / "w.safetensors").read_bytes())
    assert (stored["dtype"], stored["shape"]) == (code, [2, 4])
    np.testing.assert_array_equal(arrays_in(tmp_path / "w.safetensors")["w"], array, strict=True)


def test_a_sparse_parameter_is_saved_dense(tmp_path):
    sparse = SparseTensor(Tensor(np.float32([5, 7])), Tensor(np.int64([1, 4])), (2, 3))
    report = convertor.save(holding(w=sparse), tmp_path / "w.safetensors")
    assert arrays_in(tmp_path / "w.safetensors")["w"].tolist() == [[0, 5, 0], [0, 7, 0]]
    assert "dense" in report.notes[0]


def test_what_the_format_cannot_hold_is_listed(tmp_path):
    odd = np.ones(3, DType.FLOAT4_E2M1FN.numpy)
    model = holding(words=np.array([b"a"], object), odd=odd, __metadata__=GRID, fine=GRID)
    with pytest.raises(convertor.ConvertorError, match=r"(?s)'words'.*no string.*'odd'.*whole bytes.*reserves"):
        convertor.save(model, tmp_path / "w.safetensors")
    with pytest.raises(convertor.ConvertorError, match="not valid Unicode"):
        convertor.save(holding(**{"\udc80": GRID}), tmp_path / "w.safetensors")
    assert not list(tmp_path.iterdir())


def entry(dtype="F32", shape=(2,), offsets=(0, 8)):
    return json.dumps({"dtype": dtype, "shape": shape, "data_offsets": offsets})


@pytest.mark.parametrize(
    ("header", "message"),
    [
        (f'{{"a":{entry(shape=[3])}}}', "is given 8 bytes"),
        (f'{{"a":{entry(shape=[-1, -2])}}}', "lacks a valid"),
        (f'{{"a":{entry(shape=[True, 2])}}}', "lacks a valid"),
        (f'{{"a":{entry(shape=[0, 2**62], offsets=[0, 0])}}}', "no array can have"),
        (f'{{"a":{entry(dtype="F128")}}}', "unknown element type"),
        (f'{{"a":{entry()},"a":{entry()}}}', "'a' twice"),
        (f'{{"a":{entry()},"b":{entry()}}}', "starts at byte 0"),
        (f'{{"a":{entry(shape=[1], offsets=[0, 4])}}}', "belong to no tensor"),
        (f'{{"a":{entry(shape=[4], offsets=[0, 16])}}}', "truncated"),
        ('{"__metadata__":{"a":1}}', "other than text"),
        pytest.param('{"a":' + "[" * 100_000, "not valid JSON", id="nested"),
    ],
)
def test_the_header_is_checked_against_the_bytes(header, message, tmp_path):
    (tmp_path / "w").write_bytes(struct.pack("<Q", len(header)) + header.encode() + bytes(8))
    with pytest.raises(convertor.ConvertorError, match=message):
        convertor.load(tmp_path / "w")


def test_damaged_files_give_a_refusal_and_nothing_worse(tmp_path):
    convertor.convert(CNTK / "svd_pair.model", tmp_path / "w.safetensors")
    whole, rng, refused = (tmp_path / "w.safetensors").read_bytes(), random.Random(1), 0
    for length in range(len(whole)):
        (path := tmp_path / f"cut{length}").write_bytes(whole[:length])
        with pytest.raises(convertor.ConvertorError):
            convertor.load(path, format="safetensors")
    for trial in range(500):
        damaged = bytearray(whole)
        damaged[rng.randrange(8 + whole[0])] = rng.choice(b'0123456789-.e"[]{},:\0\xff')
        (path := tmp_path / f"changed{trial}").write_bytes(damaged)
        try:
            arrays_in(path)
        except convertor.ConvertorError:
            refused += 1
    assert refused > 300
