"""Flag systems' splits, through the keys of a contract."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

from monitor import Contract, InputError
from monitor.assignment import CANARY, CONTROL, OUTSIDE, vendors

PUBLISHED = Path(__file__).parents[3] / "shared/data/assignment"


def splitter(**keys):
    lines = [f"assignment.{key} = {json.dumps(value)}" for key, value in keys.items()]
    metric = 'metrics.error = { kind = "rate", better = "lower", max_events = 0 }'
    contract = Contract.parse("\n".join(['name = "flag"', metric, *lines]))
    return contract.assignment.splitter(contract.salt())


def arm(user, share, **keys):
    split = splitter(**keys)
    return split.arm(split.buckets([user])[0], share)


def variant(user, weights, **keys):
    """The index of a user's variant: how many times over it is past the first few."""
    edges = np.cumsum(weights)[:-1] / sum(weights)
    past = [arm(user, 1 - edge, first="control", **keys) for edge in edges]
    assert past == [1 - arm(user, edge, first="canary", **keys) for edge in edges]
    return sum(past)


def published(name):
    if not PUBLISHED.exists():
        pytest.skip("the flag systems' own vectors are not beside this checkout")
    with (PUBLISHED / name).open(encoding="utf-8") as file:
        return json.load(file) if name.endswith(".json") else list(csv.DictReader(file))


def test_growthbook_hashes():
    rows = [row for row in published("growthbook_cases.json")["hash"] if row[3] is not None]
    assert len(rows) == 14
    for seed, user, version, expected in rows:
        assert vendors.growthbook(seed, [user], version=version, rollout=False) == [expected]


def test_growthbook_ranges():
    keys = {
        "scheme": "growthbook",
        "salt": "",
        "rule": "variants",
        "version": 2,
        "first": "control",
    }
    cases, buckets, checked = published("growthbook_cases.json"), np.arange(10_000) / 10_000, 0
    for _, (arms, coverage, weights), ranges in cases["getBucketRange"]:
        weights = weights or [0.5, 0.5]
        if arms == 2 and 0 < coverage <= 1 and sum(weights) == 1:
            expected = np.full(buckets.size, OUTSIDE)
            for index, (low, high) in enumerate(ranges):
                expected[(low <= buckets) & (buckets < high)] = index
            assert (splitter(**keys, coverage=coverage).arm(buckets, weights[1]) == expected).all()
            checked += 1
    for _, bucket, ranges, expected in cases["chooseVariation"]:
        if len(ranges) == 2:
            assert splitter(**keys, coverage=2 * ranges[0][1]).arm(bucket, 0.5) == expected
            checked += 1
    assert checked == 15


def test_growthbook_experiments():
    """Namespaces, filters and hand-set ranges choose who is in a rule, and are not modelled."""
    modelled = {"key", "seed", "hashVersion", "hashAttribute", "variations", "weights", "coverage"}
    checked = 0
    for _, context, rule, value, inside, _ in published("growthbook_cases.json")["run"]:
        user = context.get("attributes", {}).get(rule.get("hashAttribute", "id"))
        variations = rule["variations"]
        if not user or set(rule) - modelled or len(variations) < 2 or rule.get("coverage") == 0:
            continue
        keys = {
            "scheme": "growthbook",
            "salt": rule.get("seed", rule["key"]),
            "rule": "variants",
            "version": rule.get("hashVersion", 1),
        }
        if "coverage" in rule:
            found = arm(user, 0.5, first="control", coverage=rule["coverage"], **keys)
        else:
            found = variant(user, rule.get("weights", [1] * len(variations)), **keys)
        assert found == (variations.index(value) if inside else OUTSIDE)
        checked += 1
    assert checked == 42


def test_unleash():
    keys = {"scheme": "unleash", "rule": "rollout"}
    for row in published("unleash_normalized.csv"):
        percent = int(row["expected_bucket"])
        assert arm(row["unit_id"], percent / 100, salt=row["group_id"], **keys) == CANARY
        assert arm(row["unit_id"], (percent - 1) / 100, salt=row["group_id"], **keys) == CONTROL
    for row in published("unleash_rollout.csv"):
        found = arm(row["unit_id"], int(row["percent"]) / 100, salt=row["group_id"], **keys)
        assert found == int(row["expected_enabled"])
    for row in published("unleash_variants.csv"):
        weights = [int(weight) for weight in row["weights"].split("|")]
        index = variant(
            row["unit_id"],
            weights,
            scheme="unleash",
            rule="variants",
            salt=row["group_id"],
            version=4 if row["murmur_seed"] == "0" else 5,
            total_weight=sum(weights),
        )
        assert row["variants"].split("|")[index] == row["expected_variant"]


def test_flagd():
    """A user's id is text, so version 3's rows that hash a number or a boolean do not apply."""
    checked = 0
    for row in published("flagd_fractional.json"):
        salt, user = "", row["bucket_by"]
        if user is None:
            salt, user = row["flag_key"], row["targeting_key"]
        if isinstance(user, str):
            version = int(row["algorithm"][1:])
            index = variant(user, row["weights"], scheme="flagd", salt=salt, version=version)
            assert row["variants"][index] == row["expected"], row
            checked += 1
    assert checked == 74


def test_launchdarkly():
    for row in published("launchdarkly_buckets.csv"):
        salt = row["seed"] or f"{row['flag_key']}.{row['salt']}"
        split = splitter(scheme="launchdarkly", salt=salt, first="canary")
        expected = pytest.approx([float(row["expected_bucket"])], abs=1e-7)
        assert split.buckets([row["context_value"]]) == expected


def test_statsig():
    vectors = published("statsig_vectors.json")
    for row in vectors["hash"]:
        assert vendors._statsig_hash(row["input"]) == int(row["expected_u64_hex"], 16)
    for row in vectors["experiment"]:
        weights = np.diff([0, *row["bucket_upper_bounds"]])
        index = variant(
            row["unit_id"], weights, scheme="statsig", rule="variants", salt=row["salt"]
        )
        assert row["groups"][index] == row["expected_group"]


USERS = ["42", "alice@example.com", "Zoë🐤"]
# The buckets of USERS under the salt "s.t", by each maker's own Python SDK.
RULES = [
    (
        {"scheme": "growthbook", "rule": "variants", "version": 1, "first": "control"},
        [0.242, 0.293, 0.397],
    ),
    ({"scheme": "growthbook", "rule": "rollout", "version": 2}, [0.5013, 0.2462, 0.587]),
    ({"scheme": "unleash", "rule": "rollout"}, [0.37, 0.58, 0.26]),
    ({"scheme": "unleash", "rule": "variants", "first": "control"}, [0.097, 0.239, 0.557]),
    ({"scheme": "flagd", "version": 3, "first": "canary"}, [0.39218635, 0.36375725, 0.08950574]),
    ({"scheme": "launchdarkly", "first": "control"}, [0.28177885, 0.02603826, 0.86213614]),
    ({"scheme": "statsig", "rule": "rollout"}, [0.1518, 0.375, 0.8132]),
    ({"scheme": "statsig", "rule": "variants", "first": "control"}, [0.518, 0.75, 0.132]),
]


@pytest.mark.parametrize(("keys", "expected"), RULES)
def test_buckets_are_those_of_the_makers_sdk(keys, expected):
    assert splitter(salt="s.t", **keys).buckets(USERS) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("keys", [{"scheme": "sha256"}, *(keys for keys, _ in RULES)])
def test_a_raise_moves_users_one_way_and_arrays_agree_with_floats(keys):
    split = splitter(salt="ramp", **keys)
    buckets = np.array(split.buckets([f"user-{number}" for number in range(4_000)]))
    shares = np.array([0, 0.05, 0.3, 0.7, 1])
    arms = split.arm(buckets[:, None], shares)

    assert (np.diff(arms) >= 0).all()
    assert arms.mean(axis=0) == pytest.approx(shares, abs=0.03)
    assert not arms[:, 0].any()
    assert arms[:, -1].all()
    assert arms[:200, 2].tolist() == [split.arm(float(bucket), 0.3) for bucket in buckets[:200]]


def test_a_share_that_floats_round_badly_moves_no_bucket():
    split = splitter(scheme="statsig", salt="s", rule="variants", first="control")
    buckets = np.arange(1000) / 1000

    assert [split.arm(buckets, k / 1000).sum() for k in range(1001)] == list(range(1001))


def test_a_growthbook_rollout_includes_the_bucket_at_its_percentage():
    keys = {"scheme": "growthbook", "salt": "s.t", "version": 1}
    (edge,) = splitter(rule="variants", first="canary", **keys).buckets(["42"])

    assert arm("42", edge, rule="rollout", **keys) == CANARY
    assert arm("42", edge, rule="variants", first="canary", **keys) == CONTROL


@pytest.mark.parametrize("scheme", ["observed", "per_request"])
def test_some_schemes_fix_no_split(scheme):
    assert splitter(scheme=scheme) is None


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"scheme": "flagd"}, "needs: salt .*; version .*; first "),
        ({"scheme": "unleash", "salt": "a"}, "needs: rule "),
        ({"scheme": "flagd", "salt": "a", "first": "canary", "version": 4}, r"\(1, 2, 3\)"),
        ({"scheme": "sha256", "first": "control"}, "first means nothing"),
        ({"scheme": "unleash", "salt": "a", "rule": "rollout", "first": "control"}, "remove it"),
        ({**RULES[0][0], "salt": "a", "coverage": 40}, "for 40%, write 0.4"),
        ({"scheme": "launchdarky"}, 'did you mean "launchdarkly"'),
    ],
)
def test_a_rule_that_is_not_fully_described_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        splitter(**keys)
