"""Whole files of every format, to be damaged."""

from contextlib import suppress

import convertor
from plugins.caffe.nets import CAFFE, DETECTOR, caffemodel, recorded_nets
from plugins.cntk_v1 import old_models, rare_records
from plugins.dbn import files as dbn
from plugins.onnx.models import everything
from support import CNTK
from translate.to_cntk.graphs import BATCH, Onnx
from translate.to_cntk.test_operators import CASES


def write_originals(folder, every=1):
    """The paths by format. `every` thins out the fixtures, for a quick run."""
    v2 = sorted(CNTK.rglob("*.model"))[::every]
    old = [build(version).content() for build, version in old_models.CASES]
    old += [rare_records.file_with(*record[:3]).content() for record in rare_records.RECORDS]
    sparse = [rare_records.sparse_file(by_rows).content() for by_rows in (False, True)]
    v1 = sorted(CNTK.rglob("*.dnn"))[::every] + _written(folder, "dnn", old[::every] + sparse)
    foreign = _written(folder, "onnx", [everything().SerializeToString(), *_onnx_operators(folder, every)])
    layers = dbn.layer("rbmgaussbernoulli", 2, 4), dbn.layer("perceptron", 4, 3)
    nets = [net[:2] for net in recorded_nets(CAFFE / "layers.npz").values()][::every]
    prototxts, caffemodels = zip(*nets, *[(DETECTOR.encode(), caffemodel())] * (1 + len(nets) // 8), strict=True)
    return {
        "caffe": _written(folder, "caffemodel", caffemodels),
        "prototxt": _written(folder, "prototxt", prototxts),
        "cntk-v1": v1,
        "cntk-v2": v2,
        "onnx": foreign + _converted(v2, folder, "onnx"),
        "dbn": _written(folder, "dbn", [dbn.dbn(*layers), dbn.dbn(*layers, priors=None)]),
        "dot": _converted(v2 + v1[::3] + foreign[::3], folder, "dot"),
        "safetensors": _converted(v2[::3], folder, "safetensors"),
    }


def companion(path):
    """The weights of a drawing or a prototxt, or the drawing of weights."""
    ending = {".dot": ".safetensors", ".safetensors": ".dot", ".prototxt": ".caffemodel"}.get(path.suffix)
    return ending and path.with_suffix(ending)


def _written(folder, ending, contents):
    paths = [folder / f"{index}.{ending}" for index in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content)
    return paths


def _onnx_operators(folder, every):
    for index, build in enumerate(list(CASES.values())[::every]):
        g = Onnx(folder)
        yield g.save(*build(g, g.input((BATCH, 1)[index % 2], 4, 5, 6))).read_bytes()


def _converted(sources, folder, ending):
    paths = []
    for source in sources:
        path = folder / f"{source.name}.{ending}"
        with suppress(convertor.ConvertorError):  # Some fixtures are there to be refused.
            for target in filter(None, (path, companion(path))):
                if not target.exists():
                    convertor.convert(source, target)
            paths.append(path)
    return paths
