import pytest

from inferstack.engines.vllm import vllm_launch
from tests.unit.plan.support import CPU, LLAMA_8B, SMOL, TINY, config_file, plan, refused

QWEN, CODER = "Qwen/Qwen3-8B", "Qwen/Qwen3-Coder-30B-A3B-Instruct"


def command(planned):
    return " ".join(vllm_launch(planned, "/model").argv)


@pytest.mark.parametrize(
    ("model", "parser"),
    [
        ("Qwen/Qwen3-0.6B", "hermes"),
        ("Qwen/Qwen3-235B-A22B-Instruct-2507-FP8", "hermes"),
        (CODER, "qwen3_coder"),
        ("nvidia/Qwen3.5-397B-A17B-NVFP4", "qwen3_coder"),
        ("RedHatAI/gemma-4-31B-it-FP8-dynamic", "gemma4"),
        ("pvc://models/Meta-Llama-3.1-8B-Instruct-quantized.w4a16", "llama3_json"),
        ("zai-org/GLM-5.2-FP8", "glm47"),
        ("openai/gpt-oss-20b", "openai"),
        ("Qwen/Qwen3-8B-Base", None),
        ("Qwen/Qwen3-Embedding-8B", None),
        ("google/gemma-4-31B", None),
        ("org/my-qwen3-8b-finetune", None),
    ],
)
def test_the_name_settles_the_tool_parser_and_nothing_is_guessed(model, parser, tmp_path):
    planned = plan(model, modelConfig=config_file(tmp_path, TINY))
    assert planned.parsers.tools == parser
    assert (f"--enable-auto-tool-choice --tool-call-parser {parser}" in command(planned)) == bool(parser)
    assert any("gets a 400" in note for note in planned.notes) == (parser is None)


def test_auto_names_no_parser_that_the_release_lacks():
    assert [plan("openai/gpt-oss-20b", engineVersion=v).parsers.tools for v in ("0.10.1", "0.10.2")] == [
        None,
        "openai",
    ]


def test_a_parser_brings_the_tokenizer_mode_that_it_needs():
    assert "--tokenizer-mode deepseek_v32" in command(plan("deepseek-ai/DeepSeek-V3.2", maxModelLen="8k"))


def test_reasoning_is_parsed_only_on_request_and_the_plan_says_that_it_can_be():
    usual = plan(QWEN)
    assert "--reasoning-parser" not in command(usual) and "reasoningParser auto (qwen3)" in usual.notes[0]
    assert "--reasoning-parser qwen3" in command(plan(QWEN, reasoningParser="auto"))
    assert "none is known" in str(plan(LLAMA_8B, reasoningParser="auto").warnings)


def test_a_flag_turns_auto_off_and_may_not_contradict_a_name():
    flags = ["--enable-auto-tool-choice", "--tool-call-parser", "qwen3_xml"]
    planned = plan(CODER, extraArgs=flags)
    assert command(planned).count("--tool-call-parser") == 1 and "extraArgs" not in str(planned.warnings)
    assert "Keep one of the two" in str(refused(CODER, extraArgs=flags, toolParser="qwen3_coder"))
    assert "tool" not in command(plan(CODER, toolParser="none"))


def test_a_parser_for_another_format_is_warned_of():
    assert "is qwen3_coder. hermes may not" in str(plan(CODER, toolParser="hermes").warnings)


def test_automatic_choice_needs_a_parser():
    assert "needs a parser" in str(refused(SMOL, CPU, extraArgs=["--enable-auto-tool-choice"]))


def test_ollama_takes_no_parser():
    assert "is for vLLM" in str(refused(SMOL, CPU, engine="ollama", toolParser="hermes"))
