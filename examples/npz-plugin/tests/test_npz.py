import convertor
from convertor.testing import check_round_trip, check_truncations, sample_model


def test_weights_come_back_the_same():
    check_round_trip("npz")


def test_a_truncated_file_is_refused(tmp_path):
    convertor.save(sample_model(), tmp_path / "weights.npz")
    check_truncations(tmp_path / "weights.npz")
