"""A decider and its workers, on the real broker."""

from tests.shards.churn import MISHAPS, churn


def test_workers_that_come_and_go_give_the_report_of_one_process(broker, tmp_path):
    counts = churn(broker, tmp_path, MISHAPS)
    assert counts["records_verified"] == 2
