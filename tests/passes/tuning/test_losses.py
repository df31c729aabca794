import numpy as np
import pytest

from convertor.passes.tuning.losses import Classes, Numbers, Scores, YesOrNo, loss_for_labels, loss_for_source

RANDOM = np.random.default_rng(0)
SCORES = 4 * RANDOM.normal(size=(40, 5))
MAPS = 4 * RANDOM.normal(size=(6, 3, 4, 2))
ONE_HOT = np.eye(5)[RANDOM.integers(5, size=40)]
BITS = RANDOM.integers(2, size=(40, 5)).astype(float)
SHARES = RANDOM.uniform(0.05, 0.95, size=(40, 5))


def softmax(scores):
    return np.exp(scores) / np.exp(scores).sum(1, keepdims=True)


@pytest.mark.parametrize(
    ("loss", "actual", "wanted"),
    [
        (Numbers(3), SCORES, SHARES),
        (Classes(1, False), SCORES, ONE_HOT),
        (Classes(1, False), MAPS, softmax(MAPS[::-1])),
        (Classes(1, True), softmax(SCORES / 4), ONE_HOT),
        (Scores(Classes(1, False), Numbers(16)), SCORES, SCORES[::-1]),
        (YesOrNo(False), SCORES, BITS),
        (YesOrNo(True), SHARES, BITS),
    ],
)
def test_the_gradient_is_that_of_the_loss(loss, actual, wanted):
    step = 1e-6 * np.random.default_rng(1).normal(size=actual.shape)
    change = (loss.loss(actual + step, wanted) - loss.loss(actual - step, wanted)) / 2
    assert np.vdot(loss.gradient(actual, wanted), step) == pytest.approx(change, rel=1e-4)


def test_the_answers_of_the_source_choose_the_loss():
    assert isinstance(loss_for_source(SCORES), Scores)
    assert loss_for_source(softmax(SCORES)) == loss_for_source(softmax(MAPS)) == Classes(1, True)
    assert all(isinstance(loss_for_source(each), Numbers) for each in (SHARES, SCORES[:, :1], MAPS))


def test_the_labels_and_the_output_choose_the_loss():
    assert loss_for_labels(SCORES, ONE_HOT) == Classes(1, False)
    assert loss_for_labels(softmax(SCORES), ONE_HOT) == Classes(1, True)
    assert loss_for_labels(SHARES, ONE_HOT) == loss_for_labels(SHARES, BITS) == YesOrNo(True)
    assert loss_for_labels(SCORES, BITS) == YesOrNo(False)
    assert isinstance(loss_for_labels(SCORES, SHARES), Numbers)
    assert isinstance(loss_for_labels(ONE_HOT + SCORES / 100, ONE_HOT), Numbers)
