from pathlib import Path

from tests.deploy.tools import DEPLOY, ROOT, documents, run

CASES = Path(__file__).with_name("alerts_test.yml")
RULES = DEPLOY / "prometheus/alerts.yml"
ALERTS = [rule for rule in documents(RULES)[0]["groups"][0]["rules"] if "alert" in rule]


def test_rules_fire_and_stay_quiet_as_they_should():
    run("promtool", "check", "rules", RULES)
    assert "SUCCESS" in run("promtool", "test", "rules", CASES)


def test_every_alert_has_a_firing_case_a_quiet_case_and_a_runbook():
    cases = {
        (case["alertname"], bool(case["exp_alerts"]))
        for test in documents(CASES)[0]["tests"]
        for case in test.get("alert_rule_test", [])
    }
    assert cases == {(rule["alert"], fires) for rule in ALERTS for fires in (True, False)}
    for rule in ALERTS:
        assert rule["annotations"]["runbook"] == f"docs/alerts.md#{rule['alert'].lower()}"
        assert f"\n## {rule['alert']}\n" in (ROOT / "docs/alerts.md").read_text()
