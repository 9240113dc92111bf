from dataclasses import replace

from segtui.profiling.loader_memory.verdict import Evidence, judge_copies

MB = 10**6
QUIET = Evidence("fork", (130 * MB,) * 4, 30 * MB, 100 * MB, 2000 * MB, 4 * 130 * MB, 0)
COPYING = replace(QUIET, private=(630 * MB,) * 4, peak_added_heap=4 * 630 * MB, peak_pss=4000 * MB)


def test_an_empty_worker_and_its_buffers_are_not_copies():
    assert QUIET.copied == 0 and judge_copies(QUIET, tolerance=0)[0]


def test_a_failure_says_what_more_workers_would_need():
    passed, message = judge_copies(COPYING)
    assert not passed and "about 500 MB" in message
    assert "8 workers would need about 6.52 GB, and 16 about 11.6 GB" in message


def test_a_peak_that_is_given_back_passes_with_a_remark():
    passed, message = judge_copies(replace(QUIET, peak_added_heap=COPYING.peak_added_heap))
    assert passed and "500 MB more, which it frees again" in message


def test_without_pss_the_private_memory_decides():
    passed, message = judge_copies(replace(COPYING, peak_pss=None, peak_added_heap=None, allocated=None))
    assert not passed and "Every further worker would need 630 MB" in message
