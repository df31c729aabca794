"""Each of Caffe's own layers gives the answers that Caffe 1.0 recorded."""

import runpy

import pytest

import convertor
from plugins.caffe.nets import CAFFE, recorded_nets
from support import assert_agrees, run_onnx

NETS = recorded_nets(CAFFE / "layers.npz")


def assert_gives_answers(path, net):
    results = run_onnx(path, net.inputs)
    assert results.keys() == net.outputs.keys()
    for name, expected in net.outputs.items():
        assert results[name].shape == expected.shape
        assert_agrees(results[name], expected, name=name)


@pytest.mark.parametrize("opset", [None, 11])
@pytest.mark.parametrize("name", NETS)
def test_a_layer_gives_caffes_answers(name, opset, tmp_path):
    convertor.convert(NETS[name].write(tmp_path), tmp_path / "net.onnx", opset=opset)
    assert_gives_answers(tmp_path / "net.onnx", NETS[name])


@pytest.mark.parametrize("name", [name for name in NETS if name != "batch_norm_of_batch"])
def test_the_layers_inside_the_caffemodel_give_them_too(name, tmp_path):
    (tmp_path / "alone.caffemodel").write_bytes(NETS[name].caffemodel)
    report = convertor.convert(tmp_path / "alone.caffemodel", tmp_path / "net.onnx")
    assert "those inside the file" in report.warnings[0]
    assert_gives_answers(tmp_path / "net.onnx", NETS[name])


@pytest.mark.parametrize("name", NETS)
def test_pytorch_gives_them_too(name, tmp_path):
    torch, net = pytest.importorskip("torch"), NETS[name]
    report = convertor.convert(net.write(tmp_path), tmp_path / "net.py")
    module = runpy.run_path(str(tmp_path / "net.py"))["load"]()
    results = module(*(torch.tensor(net.inputs[port.name]) for port in report.inputs))
    for port, result in zip(report.outputs, results if isinstance(results, tuple) else [results], strict=True):
        assert_agrees(result.detach().numpy(), net.outputs[port.name], name=port.name)
