"""The pool is right in every order of its threads, and the checker that says so finds planted faults."""

import pytest
from codegen.pool_model import SOURCE, Fault, Scenario, check

SCENARIOS = {
    "a job is reused": Scenario(threads=2, callers=1, jobs=2, tasks=2),
    "a worker spins": Scenario(threads=2, callers=1, jobs=1, tasks=3, spins=1),
    "posts merge, as on Windows": Scenario(threads=2, callers=1, jobs=2, tasks=2, most_posts=1),
    "callers compete": Scenario(threads=2, callers=2, jobs=1, tasks=2, has_workers=False),
    "signals end waits": Scenario(threads=2, callers=1, jobs=1, tasks=2, is_interrupted=True),
}
FAULTS = {
    "race": ("publish(tickets_of", "relaxed_store(tickets_of"),
    "sleeps through": ("if not has_news or not", "if True or not"),
    "twice|race": ("if ticket > 0:", "if ticket >= 0:"),
    "overtake": ("atomic_swap(address_of(worker.is_asleep), 1)", "publish(address_of(worker.is_asleep), 1)"),
    "never end": ("unfinished_of(job), job.chunks)", "unfinished_of(job), job.chunks + 1)"),
}


@pytest.mark.parametrize("scenario", SCENARIOS.values(), ids=SCENARIOS)
def test_every_order_is_right(scenario):
    assert check(scenario) > 500


@pytest.mark.parametrize(("message", "change"), FAULTS.items(), ids=FAULTS)
def test_a_planted_fault_is_found(message, change):
    assert change[0] in SOURCE
    with pytest.raises(Fault, match=message):
        check(Scenario(threads=2, callers=1, jobs=2, tasks=2), SOURCE.replace(*change))
