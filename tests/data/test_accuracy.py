"""Error counts for pixels, regions and one probability, and the classes that are printed for them."""

import numpy as np
import pytest

import convertor
from convertor.cli import main
from data.helpers import echo, written


def ctf(folder, scores, labels):
    rows = ([" ".join(map(str, each.ravel())) for each in row] for row in zip(scores, labels, strict=True))
    return written(folder, "".join(f"|x {x} |labels {y}\n" for x, y in rows))


@pytest.mark.parametrize(("shape", "axis"), [((3, 4, 5), 0), ((4, 5, 3), 2), ((4, 3), 1), ((3, 4), 0), ((3, 3, 3), 1)])
def test_each_pixel_or_region_is_a_sample(tmp_path, shape, axis):
    random = np.random.default_rng(0)
    scores, truth = random.normal(size=(2, 6, *shape)).astype(np.float32)
    classes = truth.argmax(axis + 1)
    expected = ((scores.argmax(axis + 1) != classes).sum(), classes.size, None)
    one_hot = np.moveaxis(np.eye(shape[axis], dtype=int)[classes], -1, axis + 1)
    for labels in (one_hot, classes)[: len(set(shape))]:  # Class numbers cannot tell equal axes apart.
        found = convertor.run(echo(*shape), ctf(tmp_path, scores, labels), labels="labels").accuracy
        assert (found.errors, found.samples, found.rmse) == expected


def test_pictures_as_targets_get_only_an_rmse(tmp_path):
    targets = np.random.default_rng(0).random((4, 3, 2, 2))
    found = convertor.run(echo(3, 2, 2), ctf(tmp_path, targets + 1, targets), labels="labels").accuracy
    assert (found.errors, found.samples, found.rmse) == (None, 4, pytest.approx(1))


@pytest.mark.parametrize(
    ("scores", "labels", "errors"),
    [
        ([0.9, 0.4, 0.6, 0.1], [1, 1, 0, 0], 2),
        ([0.9, 0.4, 1.6, 0.1], [1, 1, 0, 0], None),
        ([0.9, 0.4, 0.6, 0.1], [1, 0.5, 0, 0], None),
    ],
)
def test_one_probability_is_wrong_on_the_other_side_of_a_half(tmp_path, scores, labels, errors):
    scores, labels = np.array(scores), np.array(labels)
    found = convertor.run(echo(1), ctf(tmp_path, scores, labels), labels="labels").accuracy
    assert (found.errors, found.rmse) == (errors, pytest.approx(np.sqrt(np.mean((scores - labels) ** 2))))


def test_a_mask_of_probabilities_counts_its_pixels(tmp_path):
    random = np.random.default_rng(0)
    scores, labels = random.random((5, 1, 4, 6)), random.integers(2, size=(5, 1, 4, 6))
    found = convertor.run(echo(1, 4, 6), ctf(tmp_path, scores, labels), labels="labels").accuracy
    assert (found.errors, found.samples) == (((scores > 0.5) != labels).sum(), 120)


@pytest.mark.parametrize(
    ("shape", "text", "names", "printed"),
    [
        ((3,), "0 |x 1 3 2\n0 |x 5 5 0", "", "0: 1 3, 2 2 | 0 5, 1 5"),
        ((1,), "|x 0.75", "no\nyes", "0: yes 0.75, no 0.25"),
        ((2, 3), "|x 1 3 2 6 5 4", "a\nb\nc", "0: b 3, c 2 | a 6, b 5"),
    ],
)
def test_the_top_classes_are_printed_with_their_scores(tmp_path, capsys, shape, text, names, printed):
    convertor.save(echo(*shape), tmp_path / "net.model", format="cntk-v2")
    flags = ["--label-names", str(written(tmp_path, names, "names"))] if names else []
    assert main(["run", str(tmp_path / "net.model"), str(written(tmp_path, text)), "--top", "2", *flags]) == 0
    assert capsys.readouterr().out == printed + "\n"
