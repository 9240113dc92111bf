import itertools

import pytest

from segtui.data.read_ahead import read_ahead


def test_it_reads_only_a_little_ahead_and_closes_its_source():
    made, closed = [], []

    def source():
        try:
            for number in itertools.count():
                made.append(number)
                yield number
        finally:
            closed.append(True)

    items = read_ahead(source())
    assert [next(items) for _ in range(3)] == [0, 1, 2]
    items.close()
    assert len(made) <= 6
    assert closed


def test_an_error_comes_after_the_items_before_it():
    items = read_ahead(1 / number for number in (2, 1, 0))
    assert [next(items), next(items)] == [0.5, 1]
    with pytest.raises(ZeroDivisionError):
        next(items)
