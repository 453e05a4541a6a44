import numpy as np

from experiments.study.choosing import most_worth_rating
from tests.judging.simulated import Replies, ratings


def test_the_picks_are_those_of_conditioning_afresh_on_each_candidate():
    known = Replies(300, 0)
    judge = known.judge(ratings(known.worth + known.noise()))
    replies, groups = Replies(200, 1).seen_by(judge).take(np.arange(12)), np.arange(12) // 3
    doubt, picks = judge.covariance(replies, np.eye(12)), []
    contrasts = np.eye(12) - (groups[:, None] == groups) / 3

    def left(rows):
        seen = doubt[np.ix_(rows, rows)] + judge.noise * np.eye(len(rows))
        after = doubt - doubt[:, rows] @ np.linalg.solve(seen, doubt[rows])
        return (contrasts @ after @ contrasts.T).diagonal()

    def lesson(row):
        return (left(picks) - left([*picks, row]))[groups != groups[row]].sum()

    for _ in range(5):
        picks.append(max(set(range(12)) - set(picks), key=lesson))
    assert most_worth_rating(judge, replies, groups, 5) == picks
    assert sorted(most_worth_rating(judge, replies, np.arange(12), 99)) == list(range(12))
