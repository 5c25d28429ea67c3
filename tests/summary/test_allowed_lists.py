import numpy as np

from tests.summary.oracles import random_case


def test_ranked_gives_every_allowed_itemset_by_falling_score():
    for seed in range(300):
        case = random_case(seed, most_items=8, with_rules=True)
        scores, items = case.values.sum(axis=0), np.arange(case.rules.n_items)
        ranked = list(case.rules.ranked(scores, items))
        totals = [scores[list(itemset)].sum() for itemset in ranked]
        assert sorted(ranked) == case.itemsets
        assert totals == sorted(totals, reverse=True)
        assert scores[case.rules.best(scores[None], items)[0]].sum() == totals[0]
        assert case.rules.count_itemsets(1000) == len(ranked)
        assert case.rules.random(np.random.default_rng(seed)) in ranked
