import json
import shutil
from types import SimpleNamespace

import pytest

from inferstack.engines.scripts.download import SERVED, download, how_to_make_room, link_same_commit, main


def filled(root, revision, commit, complete=True):
    folder = root / "org--model" / revision
    folder.mkdir(parents=True)
    (folder / "weights").write_text(commit)
    record = {"commit": commit, "sizes": {"weights": len(commit)}, "also": [], "complete": complete}
    (folder / ".inferstack-download.json").write_text(json.dumps(record))
    return folder


@pytest.mark.parametrize(("served", "kept"), [("", "cd"), ("org--model/a", "ad")])
def test_the_revision_that_serves_outlasts_updates_that_failed(tmp_path, monkeypatch, served, kept):
    monkeypatch.setenv(SERVED, served)
    for revision in "abcd":
        filled(tmp_path, revision, revision)
        download("org/model", revision, tmp_path, "chat", [])
    assert sorted(folder.name for folder in (tmp_path / "org--model").iterdir()) == list(kept)


@pytest.mark.parametrize(
    ("commit", "complete", "linked"), [("a", True, True), ("b", True, False), ("a", False, False)]
)
def test_a_pinned_commit_takes_the_files_of_a_branch_that_was_at_it(tmp_path, commit, complete, linked):
    pinned = filled(tmp_path, "main", commit, complete).with_name("a")
    link_same_commit(pinned, "a", ["weights"])
    assert (pinned / "weights").exists() == linked


def test_a_full_cache_names_what_other_deployments_keep(tmp_path):
    for holder, revision in (("prod/chat", "a"), ("prod/twin", "a"), ("prod/gone", "b")):
        if holder != "prod/twin":
            filled(tmp_path, revision, revision)
        download("org/model", revision, tmp_path, holder, [])
    assert how_to_make_room(tmp_path, "prod/chat").endswith("of: org--model/b (prod/gone).")
    shutil.rmtree(tmp_path / "org--model" / "b")
    assert how_to_make_room(tmp_path, "prod/chat") == "Enlarge it."


def test_holders_of_one_name_in_two_places_keep_their_own_and_inherit_an_older_entry(tmp_path):
    for holder, revision in (("chat", "a"), ("chat@here", "a"), *(("chat@there", each) for each in "bcd")):
        if holder != "chat@here":
            filled(tmp_path, revision, revision)
        download("org/model", revision, tmp_path, holder, [])
    assert sorted(folder.name for folder in (tmp_path / "org--model").iterdir()) == list("acd")
    assert json.loads((tmp_path / ".inferstack/holders.json").read_text()).keys() == {
        "chat@here",
        "chat@there",
    }


def test_a_draft_is_held_beside_its_model_and_let_go_once_the_model_moves_on(tmp_path, monkeypatch):
    def run(revision, *more):
        if revision != "a":
            filled(tmp_path, revision, revision)
        monkeypatch.setattr(
            "sys.argv", ["download", "org/model", revision, str(tmp_path), "--holder=chat", *more]
        )
        assert main() == 0
        return "".join(sorted(folder.name for folder in (tmp_path / "org--model").iterdir()))

    monkeypatch.setattr("os.environ", {})
    monkeypatch.setattr("os.umask", lambda _: 0)
    for holder, revision in (("chat", "a"), ("draft:chat", "x")):
        filled(tmp_path, revision, revision)
        download("org/model", revision, tmp_path, holder, [])
    assert run("a", "--beside=draft=org/model@x") == "ax"
    assert [run(revision) for revision in "abc"] == ["ax", "abx", "bc"]


def test_a_cut_file_is_fetched_again_from_a_mirror_that_lists_no_sizes(tmp_path, monkeypatch):
    def fetch(_model, file, *, local_dir, **_):
        (local_dir / file).write_text("whole")

    listing = SimpleNamespace(sha="a", siblings=[SimpleNamespace(rfilename="model.safetensors", size=None)])
    monkeypatch.setattr("huggingface_hub.HfApi.model_info", lambda *_, **__: listing)
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", lambda *_, **__: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", fetch)
    weights = download("org/model", "a", tmp_path, "chat", []) / "model.safetensors"
    weights.write_text("cut")
    download("org/model", "a", tmp_path, "chat", [])
    assert weights.read_text() == "whole"
