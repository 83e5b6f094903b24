from deployment import DEPLOY, output, program, yaml

FOLDER = DEPLOY / "prometheus"


def test_the_configuration_and_its_rules_are_valid():
    report = output(program("promtool"), "check", "config", FOLDER / "prometheus.yml")
    assert "rules found" in report


def test_the_rules_pass_their_unit_tests():
    assert "SUCCESS" in output(program("promtool"), "test", "rules", FOLDER / "alerts_test.yaml")


def test_every_alert_says_what_to_do_and_is_tested_firing_and_quiet():
    (group,) = yaml.safe_load((FOLDER / "alerts.yaml").read_text())["groups"]
    tests = yaml.safe_load((FOLDER / "alerts_test.yaml").read_text())["tests"]
    cases = [case for test in tests for case in test["alert_rule_test"]]
    for rule in group["rules"]:
        assert rule["annotations"]["action"]
        fires = {"exp_alerts" in case for case in cases if case["alertname"] == rule["alert"]}
        assert fires == {True, False}, rule["alert"]
