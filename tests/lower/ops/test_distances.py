import pytest
from support import agrees, rand, run

import jitort


@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean"])
def test_distances(metric):
    agrees(f'y = com.microsoft.CDist<metric="{metric}">(a, b)', {"a": rand(5, 19), "b": rand(7, 19)})


def test_rows_of_different_lengths():
    with pytest.raises(jitort.InvalidArgument, match="B must have the shape"):
        run("y = com.microsoft.CDist(a, b)", {"a": rand(5, 3), "b": rand(7, 4)})
