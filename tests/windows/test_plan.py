import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from raypipe.windows.plan import Plan
from raypipe.windows.shuffle import permute

block_counts = st.lists(st.integers(0, 60) | st.integers(2000, 9000), min_size=1, max_size=12).filter(any)


def plan_for(counts, batch_size, seed):
    return Plan(np.array(counts), max(batch_size, sum(counts) // 200), seed)


def numbered(plan, windows):
    """Each window as one number, counted through all blocks."""
    assert (windows.number < plan.counts[windows.block]).all()
    return (np.cumsum(plan.counts) - plan.counts)[windows.block] + windows.number


def epoch_of(plan, epoch):
    return numbered(plan, plan.shares(range(epoch * plan.steps_per_epoch, (epoch + 1) * plan.steps_per_epoch), 0, 1))


@given(st.integers(1, 5000), st.integers(0, 2**64 - 1))
def test_permute_is_a_permutation(size, seed):
    values = permute(np.arange(size), np.full(size, size), np.full(size, seed, np.uint64))
    np.testing.assert_array_equal(np.sort(values), np.arange(size))


@given(block_counts, st.integers(1, 700), st.integers(0, 99), st.integers(0, 3))
def test_an_epoch_has_every_window_once(counts, batch_size, seed, epoch):
    np.testing.assert_array_equal(np.sort(epoch_of(plan_for(counts, batch_size, seed), epoch)), np.arange(sum(counts)))


@settings(max_examples=60)
@given(block_counts, st.integers(1, 700), st.integers(1, 128), st.integers(0, 10**6))
def test_the_ranks_shares_make_up_the_global_batch(counts, batch_size, ranks, step):
    plan = plan_for(counts, batch_size, 0)
    for each in (step, plan.steps_per_epoch - 1):  # the last of an epoch may have fewer windows than ranks
        shares = [numbered(plan, plan.shares(range(each, each + 1), rank, ranks)) for rank in range(ranks)]
        np.testing.assert_array_equal(np.concatenate(shares), numbered(plan, plan.batch(each)))
        assert sum(map(len, shares)) == plan.size(each) > 0
        assert max(map(len, shares)) - min(map(len, shares)) <= 1


@settings(max_examples=40)
@given(block_counts, st.integers(1, 700), st.integers(1, 128), st.integers(0, 400), st.data())
def test_a_step_is_the_same_whichever_step_a_stream_starts_from(counts, batch_size, ranks, start, data):
    plan, rank = plan_for(counts, batch_size, 5), data.draw(st.integers(0, ranks - 1))
    one_by_one = [numbered(plan, plan.shares(range(step, step + 1), rank, ranks)) for step in range(start, start + 9)]
    together = numbered(plan, plan.shares(range(start, start + 9), rank, ranks))
    np.testing.assert_array_equal(together, np.concatenate(one_by_one))


def test_seeds_and_epochs_give_unrelated_orders():
    orders = [epoch_of(Plan(np.array([500, 700]), 32, seed), epoch) for seed in (0, 1) for epoch in (0, 1)]
    for number, order in enumerate(orders):
        for other in orders[:number]:
            assert (order == other).mean() < 0.02


def test_batches_mix_many_blocks_while_a_rank_needs_few_at_a_time():
    plan = Plan(np.full(100, 40_000), 128, 0)
    assert len(set(plan.batch(1000).block)) >= 14
    assert len(set(plan.shares(range(1000, 1020), 3, 8).block)) <= 4
    early = plan.shares(range(plan.steps_per_epoch // 25), 0, 1)
    assert len(set(early.block)) == 100
    assert np.bincount(early.number % 24).min() > 0.9 * len(early.number) / 24  # all hours of the day


def test_a_step_among_ten_billion_windows_is_found_directly():
    plan = Plan(np.full(100_000, 100_000), 4096, 0)
    assert len(set(numbered(plan, plan.batch(3 * plan.steps_per_epoch - 2)))) == 4096


def test_the_order_never_changes_within_a_plan_version():
    plan = Plan(np.array([5000, 0, 9000, 7001]), 6, 42)
    assert numbered(plan, plan.batch(5000)).tolist() == [4564, 1688, 18726, 17683, 17905, 19126]
