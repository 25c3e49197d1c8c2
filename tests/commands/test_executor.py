"""Stages that run on threads of the calling process."""

import threading
import time

import pytest

from raypipe.executor import InProcessExecutor


def test_results_keep_their_order_when_tasks_end_in_another():
    second_is_done = threading.Event()

    def work(item):
        assert item != 0 or second_is_done.wait(30)
        second_is_done.set()
        return -item

    assert list(InProcessExecutor(2).map("stage", work, range(7), thread_safe=True)) == [0, -1, -2, -3, -4, -5, -6]


def test_work_stays_on_the_calling_thread_unless_it_is_thread_safe():
    threads = InProcessExecutor(4).map("stage", lambda _: threading.current_thread(), range(5))
    assert set(threads) == {threading.current_thread()}


def test_tasks_run_only_a_few_ahead_of_a_slow_reader():
    begun = []
    for done in InProcessExecutor(3).map("stage", lambda item: begun.append(item) or item, range(20), thread_safe=True):
        time.sleep(0.005)
        assert max(begun) <= done + 3


def test_an_error_comes_out_once_no_task_is_running():
    second_has_begun, ended = threading.Event(), []

    def work(item):
        if item == 0:
            second_has_begun.wait(30)
            raise ValueError("the first")
        second_has_begun.set()
        time.sleep(0.1)
        ended.append(item)

    with pytest.raises(ValueError, match="the first"):
        list(InProcessExecutor(2).map("stage", work, range(50), thread_safe=True))
    assert sorted(ended) in ([1], [1, 2])
