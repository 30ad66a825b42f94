import math

import pytest

from cnnjax.comparison.rate_search import RateSearch
from cnnjax.tracking.records import Outcome, Result


def searched(loss, *arguments):
    """A loss of 2.3 is a dead network's, and an infinite one has diverged."""
    search = RateSearch(*arguments)
    while rates := search.ask():
        for rate in rates:
            outcome = Outcome.FINISHED if math.isfinite(loss(rate)) else Outcome.DIVERGED
            metrics = {"val_classes_predicted": 1 if loss(rate) >= 2.3 else 10}
            search.tell(rate, Result("", {}, outcome, "", metrics, [{"train_loss": loss(rate)}]))
    return search


@pytest.mark.parametrize(("best", "tried"), [(0.01, 3), (0.27, 6), (0.00111, 5)])
def test_it_widens_until_the_best_is_inside(best, tried):
    search = searched(lambda rate: 1 + 0.1 * abs(math.log(rate / best)), 0.01)
    assert (search.rate, len(search.losses)) == (best, tried)


@pytest.mark.parametrize("broken", [lambda rate: math.inf, lambda rate: 2.3 + abs(rate - 0.01)])
def test_it_goes_down_from_rates_that_all_break(broken):
    assert searched(lambda r: broken(r) if r > 0.001 else 1 / (r * 1e4), 0.01).rate == 0.00037


def test_it_keeps_away_from_the_edge_if_that_costs_little():
    assert searched({1: 0.85, 3: 0.8, 9: 2.3}.get, 1, [1, 3, 9]).rate == 1
    assert searched({1: 1.5, 3: 0.8, 9: 2.3}.get, 1, [1, 3, 9]).rate == 3


def test_it_stays_among_the_candidates_and_ends_on_an_endless_slope():
    assert list(searched(lambda rate: 1 / rate, 1, [1, 2]).losses) == [1, 2]
    assert searched(lambda rate: 2 - 0.1 * math.log(rate), 1).rate == 729


def test_a_rate_that_changes_nothing_stays_where_it_was():
    search = searched(lambda rate: 0.5 + 0.001 * rate, 1)
    assert (search.rate, len(search.losses)) == (1, 3)
