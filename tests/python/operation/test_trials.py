"""The short forms of ./dev stress, without the findings that need a quiet machine."""

import functools

import bursts
import overload
import priority
import pytest
import replicas
import soak


@pytest.mark.parametrize(
    "trial",
    [
        functools.partial(overload.run, 2, budget_mib=64, queued=20),
        functools.partial(bursts.run, 0, senders=8),
        functools.partial(priority.run, 2),
        functools.partial(replicas.run, 4),
        functools.partial(soak.run, 20, callers=8),
    ],
    ids=["overload", "bursts", "priority", "replicas", "soak"],
)
def test_it_holds(trial):
    findings = [each for each in trial() if not each.timed]
    assert len(findings) > 2
    assert [each for each in findings if not each.holds] == []
