"""Each alert under `promtool test rules`: quiet on a healthy stack, and alone on its own fault."""

import subprocess
from functools import cache

import pytest
import yaml

from tests.testbed.monitored import monitored_objects, of_kind, prometheus_program

OURS = 'namespace="inferstack-prod",stack="prod",target="pool"'
LEADER, POOL = 'component="leader",deployment="chat",pod="chat-0"', 'proxy="model:chat"'
FIRST_TOKEN = "vllm:time_to_first_token_seconds_bucket"
REPLIES = "haproxy_backend_http_responses_total"

# A sample a minute for half an hour, by metric and labels.
HEALTHY = {
    ("up", 'component="edge"'): "1x30",
    ("up", LEADER): "1x30",
    ("up", 'component="leader",deployment="chat",pod="chat-1"'): "1x30",
    ("haproxy_backend_active_servers", POOL): "2x30",
    ("haproxy_backend_backup_servers", POOL): "0x30",
    ("haproxy_server_status", f'{POOL},server="chat.1",state="UP"'): "1x30",
    (REPLIES, 'proxy="model:chat",code="2xx"'): "0+100x30",
    (REPLIES, 'proxy="model:chat",code="5xx"'): "0+1x30",
    ("vllm:num_requests_running", LEADER): "4x30",
    ("vllm:num_requests_waiting", LEADER): "3x10 0 3x10 0 3x8",
    ("vllm:generation_tokens_total", LEADER): "0+500x30",
    ("vllm:prompt_tokens_total", LEADER): "0x30",
    ("vllm:num_preemptions_total", LEADER): "7x30",
    (FIRST_TOKEN, f'{LEADER},le="5.0"'): "0+99x30",
    (FIRST_TOKEN, f'{LEADER},le="40.0"'): "0+100x30",
    (FIRST_TOKEN, f'{LEADER},le="+Inf"'): "0+100x30",
}
NO_ACTIVE = {("haproxy_backend_active_servers", POOL): "0x30"}
CASES = {
    "healthy": ({}, None),
    "edge gone": ({("up", 'component="edge"'): None}, "EdgeDown"),
    "pool empty": (NO_ACTIVE, "ModelDown"),
    "backup serving": ({**NO_ACTIVE, ("haproxy_backend_backup_servers", POOL): "1x30"}, None),
    "scaled to zero": (
        {**NO_ACTIVE, ("haproxy_server_status", f'{POOL},server="chat.1",state="UP"'): None},
        None,
    ),
    "errors": ({(REPLIES, 'proxy="model:chat",code="5xx"'): "0+10x30"}, "ErrorRateHigh"),
    "replica gone": ({("up", LEADER): None}, "ReplicasMissing"),
    "replica loading": ({("up", LEADER): "1x22 0x8"}, None),
    "hung": ({("vllm:generation_tokens_total", LEADER): "900x30"}, "EngineStalled"),
    "idle": (
        {("vllm:generation_tokens_total", LEADER): "9x30", ("vllm:num_requests_running", LEADER): "0x30"},
        None,
    ),
    "queueing": ({("vllm:num_requests_waiting", LEADER): "3x30"}, "RequestsQueueing"),
    "evicting": ({("vllm:num_preemptions_total", LEADER): "0+2x30"}, "KvCacheExhausted"),
    "slow": ({(FIRST_TOKEN, f'{LEADER},le="5.0"'): "0+50x30"}, "FirstTokenSlow"),
}
HELD, SESSIONS = ("haproxy_backend_current_sessions", POOL), ("haproxy_backend_sessions_total", POOL)
ASLEEP = {**NO_ACTIVE, ("up", LEADER): None, HELD: "0x30", SESSIONS: "9x30"}
SLEEPER_CASES = {
    "asleep": (ASLEEP, None),
    "waking": (ASLEEP | {HELD: "0x24 3x5"}, None),
    "never wakes": (ASLEEP | {HELD: "3x30"}, "ModelNotWaking"),
    "clients give up": (ASLEEP | {SESSIONS: "0+1x30"}, "ModelNotWaking"),
}


@cache
def rules_of(sleeps):
    scaling = {"minReplicas": 0, "maxReplicas": 2, "prometheusUrl": "http://prometheus:9090"}
    chat = {"autoscaling": scaling, "replicas": 1} if sleeps else {}
    objects = monitored_objects({"alertLabels": {"team": "ml {{ops}}"}}, **chat)
    (rule_set,) = of_kind(objects, "PrometheusRule")
    return rule_set["spec"]


@pytest.mark.parametrize("case", CASES | SLEEPER_CASES)
def test_alert(case, tmp_path):
    changes, alert = (CASES | SLEEPER_CASES)[case]
    rules = rules_of(case in SLEEPER_CASES)
    series = [
        {"series": f"{metric}{{{OURS},{labels}}}", "values": values}
        for (metric, labels), values in (HEALTHY | changes).items()
        if values
    ]
    series.append({"series": 'vllm:num_requests_waiting{stack="other",deployment="chat"}', "values": "9x30"})
    expected = (
        [{"labels": f'{{alertname="Inferstack{alert}",team="ml {{{{ops}}}}"}}', "value": 1}] if alert else []
    )
    firing = 'count by (alertname, team) (ALERTS{alertstate="firing"})'
    check = {"expr": firing, "eval_time": "30m", "exp_samples": expected}
    suite = {
        "rule_files": ["rules.yaml"],
        "tests": [{"interval": "1m", "input_series": series, "promql_expr_test": [check]}],
    }
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rules))
    (tmp_path / "suite.yaml").write_text(yaml.safe_dump(suite))
    command = [prometheus_program("promtool"), "test", "rules", "suite.yaml"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_alert_has_a_case():
    alerts = {rule["alert"] for sleeps in (False, True) for rule in rules_of(sleeps)["groups"][0]["rules"]}
    assert alerts == {f"Inferstack{a}" for _, a in (CASES | SLEEPER_CASES).values() if a}
