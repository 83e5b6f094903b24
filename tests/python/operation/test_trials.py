"""The short forms of ./dev stress, without the findings that need a quiet machine."""

import functools

import overload
import pytest
import replicas
import soak


@pytest.mark.parametrize(
    "trial",
    [
        functools.partial(overload.run, 6, budget_mib=32),
        functools.partial(replicas.run, 4),
        functools.partial(soak.run, 12),
    ],
    ids=["overload", "replicas", "soak"],
)
def test_it_holds(trial):
    findings = [each for each in trial() if not each.timed]
    assert len(findings) > 2
    assert [each for each in findings if each.holds is False] == []
