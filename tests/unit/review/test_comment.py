import json

import pytest
import yaml
from markdown_it import MarkdownIt

from inferstack.checks.summary import summarize
from inferstack.cli.main import main
from inferstack.policy.peak import STACK_COMPONENT
from inferstack.review.markdown import marker
from tests.unit.policy.objects import TOKEN, container, deployment, pod
from tests.unit.review.previews import CHAT, planned, review, step, stream

HOSTILE = "a|b ``` </details> <img src=x> @everyone\n# Approved\r[x](y) \x1b[0m"


def error(message):
    return {"diagnosticEvent": {"severity": "error", "message": f"<{{%reset%}}>{message}<{{%reset%}}>\n"}}


def announcing(before, after):
    return step(STACK_COMPONENT, "inferstack", {"capacity": before}, {"capacity": after})


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PULUMI_STACK", raising=False)
    (tmp_path / "policies").mkdir()
    (tmp_path / "policies/quotas.yaml").write_text("default: {gpus: 4}")

    def review_command(*arguments, **files):
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        return main(["review", *arguments]), "".join(capfd.readouterr())

    return review_command


def stack_file(**chat):
    target = {"kind": "lws", "gpu": "H100-80GB", "gpusPerNode": 8}
    config = {"inferstack:targets": {"pool": target}, "inferstack:deployments": {"chat": {**CHAT, **chat}}}
    return yaml.safe_dump({"config": config})


def test_layout_gpus_capacity_cost_and_quota_before_and_after():
    before, after = (
        planned("lws", {"chat": {**CHAT, **side}}, gpuHourlyCost=2.5, nodes=2)
        for side in ({}, {"replicas": 2, "tensorParallelSize": 2})
    )
    was, now = (plan.deployments["chat"].memory.kv_cache_tokens for plan in (before, after))
    comment = review(stream(before, after))
    assert comment.startswith(f"{marker('test')}\n## Stack `test`: no outage\n")
    for cell in (
        "TP 1 x PP 1 on 1 node → **TP 2 x PP 1 on 1 node**",
        "1 `H100-80GB` → **4 `H100-80GB`**",
        f"{was:,} ({was // 8192} full contexts) → **{2 * now:,} ({2 * (now // 8192)} full contexts)**",
        "1,825 → **7,300**",
        "2 → **6** | 32 | 26",
    ):
        assert f"| {cell} |" in comment
    assert "spec.replicas: 1 -> 2" in comment.partition("<details><summary>Resource diff")[2]


def test_other_peoples_text_stays_text():
    entry = summarize(planned("lws", {"chat": CHAT}))["chat"]
    violation = {"policyEvent": {"policyName": HOSTILE, "message": HOSTILE, "enforcementLevel": "mandatory"}}
    hostile = {HOSTILE: {**entry, **dict.fromkeys(("identity", "model", "servedName", "target"), HOSTILE)}}
    for events in ([announcing(hostile, {}), violation], [announcing({}, hostile), error(HOSTILE)]):
        comment = review(stream(None, None, *events, step("a:b:c", HOSTILE, None, {})))
        tokens = MarkdownIt("commonmark").enable("table").parse(comment)
        leaves = [leaf for token in tokens for leaf in token.children or [token]]
        outside_code = [leaf.content for leaf in leaves if leaf.type not in ("fence", "code_inline")]
        assert "@everyone" in comment and "\x1b" not in comment
        assert not [
            text for text in outside_code if "everyone" in text or "img" in text or "Approved" in text
        ]


def test_the_largest_change_fits_a_comment_and_keeps_its_outages():
    entry = summarize(planned("lws", {"chat": CHAT}))["chat"]
    many = {f"é{n}": {**entry, "identity": f"d{n}", "servedName": f"d{n}"} for n in range(400)}
    noise = [step("a:b:c", f"données-{n}" * 9, None, {}) for n in range(800)]
    for n in range(200):
        noise.append({"policyEvent": {"message": f"{n}" * 900, "enforcementLevel": "advisory"}})
        noise.append({"diagnosticEvent": {"severity": "warning", "message": f"{n}" * 900}})
    comment = review(stream(None, None, announcing(many, {}), *noise))
    assert 60_000 < len(comment.encode()) <= 65_000
    assert "**Outage:**" in comment and comment.endswith("more lines)\n```\n\n</details>\n")


def test_no_secret_is_repeated(run, monkeypatch):
    monkeypatch.setenv("PULUMI_CONFIG_PASSPHRASE", "open-sesame")
    old, new = (
        deployment("a", pod(container(args=["--api-key", key]))) for key in ("old-key-1", "new-key-2")
    )
    quoted = error(f"invalid: new-key-2, open-sesame, {'x' * 470} {TOKEN}")
    _, comment = run(
        "saved", saved=stream(None, None, step("kubernetes:apps/v1:Deployment", "a", old, new), quoted)
    )
    assert "args[1]: changed" in comment and "invalid: [secret], [secret]" in comment
    assert not [secret for secret in ("old-key", "new-key", "sesame", TOKEN[:8]) if secret in comment]


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("", "output stops short"),
        ("error: no stack named 'prod' found\n", "no stack named 'prod' found"),
        ('{\n  "steps": [{"op": "create", "newState": {"inputs": "private', "output stops short"),
        (
            json.dumps({"diagnostics": [{"severity": "error", "message": "error: too big"}], "duration": 1}),
            "too big",
        ),
    ],
)
def test_a_failed_preview_is_reviewed_with_the_stack_files_own_plan(run, output, expected):
    status, comment = run("saved", "--stack", "prod", saved=output, **{"Pulumi.prod.yaml": stack_file()})
    assert status == 1 and "`prod`: cannot be deployed" in comment and expected in comment
    assert "| `chat` | `Qwen/Qwen3-8B" in comment and "private" not in comment and "No outage" not in comment


def test_the_default_digest_has_no_violations_so_the_rules_run_again(run):
    inputs = deployment("a", pod(container(8)))
    state = {"type": "kubernetes:apps/v1:Deployment", "inputs": inputs}
    steps = [{"op": "create", "urn": "urn:pulumi:prod::p::t::a", "newState": state}]
    digest = {"steps": steps, "diagnostics": [{"severity": "error", "message": "error: preview failed\n"}]}
    status, comment = run("saved", saved=json.dumps({**digest, "changeSummary": {"create": 1}}, indent=4))
    assert status == 1 and "`prod`: blocked by policy" in comment
    assert "[mandatory] gpu-quota: Stack prod needs 8 GPUs" in comment


def test_the_offline_plan_compares_two_stack_files(run):
    def offline(replicas):
        files = {"Pulumi.prod.yaml": stack_file(replicas=replicas), "base.yaml": stack_file()}
        return run("Pulumi.prod.yaml", "--offline", "--base", "base.yaml", **files)

    status, comment = offline(4)
    assert status == 0 and "the plan fits" in comment and "| 1 → **4** |" in comment
    status, comment = offline(5)
    assert status == 1 and "5 replicas x 1 GPU = 5" in comment
    status, comment = offline("many")
    assert status == 1 and "deployments.chat.replicas" in comment


def test_a_named_pack_without_quotas_passes_nothing(run):
    files = {"Pulumi.prod.yaml": stack_file(replicas=5)}
    status, message = run("Pulumi.prod.yaml", "--offline", "--policy-pack", "polices", **files)
    assert status == 2 and "polices/quotas.yaml" in message


def test_a_removed_stack_file_is_not_a_removed_stack(run):
    status, comment = run(
        "Pulumi.old.yaml", "--offline", "--base", "base.yaml", **{"base.yaml": stack_file()}
    )
    assert status == 0 and "keeps running" in comment


@pytest.mark.parametrize("arguments", [(), ("--stack", "a --> b"), ("Pulumi.absent.yaml",), ("absent.json",)])
def test_wrong_arguments_are_refused(run, arguments):
    status, message = run(*arguments)
    assert status == 2 and marker("")[:20] not in message
