import numpy as np
import pytest

from benchmarks.nights import moved_share, nightly_matrices, replay


@pytest.mark.slow
def test_under_three_in_a_hundred_served_users_move_a_night(shared):
    summaries = replay(list(nightly_matrices(shared / "data/movietweetings")), keeps_groups=True)
    reported = [summary.to_dict()["previous"]["moved_share"] for summary in summaries[1:]]
    assert len(reported) == 20
    assert np.mean(reported) < 0.03
    worst = int(np.argmax(reported))
    assert reported[worst] == pytest.approx(moved_share(summaries[worst], summaries[worst + 1]))
