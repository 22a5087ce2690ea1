from collections import Counter

from tests.scheduler.simulation import chaos


def test_500_seeds_break_nothing_and_reach_the_rare_branches():
    seen = Counter()
    for seed in range(500):
        seen.update(chaos.simulate(seed))
    assert [branch for branch in chaos.RARE if not seen[branch]] == []


def test_a_seed_replays_exactly():
    first, second = [], []
    chaos.simulate(7, trace=lambda *lines: first.extend(lines))
    chaos.simulate(7, trace=lambda *lines: second.extend(lines))
    assert first and first == second
