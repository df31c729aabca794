import numpy as np
import pytest

from convertor.passes.svd import spectrum
from convertor.passes.svd.spectrum import Spectrum
from passes.svd.matrices import noise, with_values


@pytest.mark.parametrize(
    ("ratio", "alignment", "rank"),
    [(0.1, 1, 1), (0.39, 1, 1), (0.41, 1, 2), (0.71, 1, 3), (0.95, 1, 4), (0.41, 3, 3), (0.95, 3, 4), (0.1, 8, 4)],
)
def test_the_rank_follows_the_values_and_not_their_squares(ratio, alignment, rank):
    assert Spectrum(with_values([4, 3, 2, 1], 9, 4)).rank_for(ratio, alignment) == rank


def test_a_sum_that_only_equals_the_share_is_not_enough():
    assert Spectrum(np.eye(8, dtype=np.float32)).rank_for(0.5, 1) == 5


@pytest.mark.parametrize("shape", [(40, 70), (70, 40)])
@pytest.mark.parametrize("decades", [1, 7, 13])
@pytest.mark.parametrize("ratio", [0.3, 0.9, 1 - 1e-10])
@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_rank_and_error_are_those_of_a_full_svd(shape, decades, ratio, scale, monkeypatch):
    monkeypatch.setattr(spectrum, "_BLOCK_ELEMENTS", 1000)
    values = np.logspace(0, -decades, 40)
    matrix = with_values(values, *shape, dtype="float64")
    found = Spectrum(matrix * scale)
    rank = found.rank_for(ratio, 1)
    assert rank == np.argmax(np.cumsum(values) > ratio * values.sum()) + 1
    first, second = found.factors(rank)
    optimum = np.linalg.norm(values[rank:])
    assert np.linalg.norm(first @ second / scale - matrix) == pytest.approx(optimum, rel=1e-3, abs=1e-14)
    assert np.sqrt(found.losses()[rank]) == pytest.approx(optimum / np.linalg.norm(values), rel=1e-3)


def test_each_factor_takes_the_square_roots():
    first, second = Spectrum(with_values([9, 4, 1], 12, 7)).factors(2)
    np.testing.assert_allclose([np.linalg.norm(first, axis=0), np.linalg.norm(second, axis=1)], [[3, 2]] * 2, 1e-6)


@pytest.mark.parametrize("matrix", [np.zeros((20, 30)), np.ones((20, 30)), np.outer(noise(30), noise(20))])
def test_a_rank_beyond_the_matrix_s_own_is_harmless(matrix):
    first, second = Spectrum(matrix).factors(8)
    np.testing.assert_allclose(first @ second, matrix, atol=1e-6)
