import functools
import hashlib
import importlib.metadata
import io
import json
import tarfile
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from inferstack.cli.setup import set_up
from inferstack.errors import Failure
from inferstack.hosts.agent.install import SUPERVISOR
from inferstack.toolchain import download, haproxy, ollama, pulumi, uv
from inferstack.toolchain.cache import build_once
from inferstack.toolchain.programs import run
from inferstack.toolchain.state import StackState
from inferstack.toolchain.uv import UV_VERSION
from tests.testbed.ports import free_ports
from tests.unit.hosts.building import program
from tests.unit.plan.support import SMOL


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("INFERSTACK_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(download, "_PAUSES_SECONDS", (0, 0, 0))


@pytest.fixture
def release(tmp_path, monkeypatch):
    """A mirror with a release laid out as Pulumi's is. Yields its list of checksums."""
    version = pulumi.PULUMI_VERSION
    folder = tmp_path / f"site/pulumi/pulumi/releases/download/v{version}"
    folder.mkdir(parents=True)
    archive = folder / f"pulumi-v{version}-{download.system()}-{download.architecture('x64')}.tar.gz"
    with tarfile.open(archive, "w:gz") as packed:
        packed.addfile(tarfile.TarInfo("pulumi/pulumi-language-python"), io.BytesIO())
    sums = folder / f"pulumi-{version}-checksums.txt"
    sums.write_text(
        f"{'0' * 64}  other.zip\n{hashlib.sha256(archive.read_bytes()).hexdigest()}  {archive.name}\n"
    )
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("INFERSTACK_GITHUB_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setattr(pulumi, "go_build", lambda _module, _package, output, **_: output.touch())
        yield sums
        server.shutdown()


def installed():
    return {path.name: path for path in build_once("pulumi", pulumi._install_pulumi).glob("[!.]*")}


def test_the_makers_release_comes_first(release):
    assert installed().keys() == {"pulumi-language-python"}


def test_a_wrong_checksum_stops_everything_and_is_no_reason_to_fall_back(release):
    release.write_text(
        release.read_text()
        .replace("  pulumi-v", "  x")
        .replace("other.zip", next(release.parent.glob("*.gz")).name)
    )
    with pytest.raises(Failure, match="does not match its published checksum"):
        installed()


def test_without_the_release_the_fallback_is_used_and_named(release, capsys):
    release.unlink()
    assert "language_host" in installed()["pulumi-language-python"].read_text()
    assert "with our fallback Python host" in capsys.readouterr().err


@pytest.mark.parametrize("fault", ["503", "cut"])
@pytest.mark.parametrize("times", [2, 100])
def test_a_site_that_falters_is_tried_again_and_is_no_reason_to_fall_back(release, monkeypatch, fault, times):
    left, serve = [None] * times, SimpleHTTPRequestHandler.do_GET

    def falter(handler):
        if not (left and handler.path.endswith(".gz")):
            serve(handler)
            return
        left.pop()
        handler.send_response(503 if fault == "503" else 200)
        handler.send_header("Content-Length", "100")
        handler.end_headers()

    monkeypatch.setattr(SimpleHTTPRequestHandler, "do_GET", falter)
    if times == 2:
        assert installed().keys() == {"pulumi-language-python"}
    else:
        with pytest.raises(Failure, match="cannot be fetched just now"):
            installed()


def test_a_provider_goes_on_path_and_the_users_plugin_folder_loses_only_our_old_link(tmp_path, monkeypatch):
    monkeypatch.setenv("PULUMI_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(pulumi, "ensure_pulumi", lambda: tmp_path / "pulumi")
    monkeypatch.setattr(pulumi, "_install_provider", lambda *_: None)
    versions = {name: importlib.metadata.version(f"pulumi-{name}") for name in ("command", "kubernetes")}
    ours, theirs = (tmp_path / f"plugins/resource-{n}-v{v}/pulumi-resource-{n}" for n, v in versions.items())
    folder = tmp_path / f"cache/tools/pulumi-resource-command-{versions['command']}"
    for plugin in (ours, theirs):
        plugin.parent.mkdir(parents=True)
    ours.symlink_to(folder / ours.name)
    theirs.touch()
    path = pulumi.pulumi_environment(list(versions))["PATH"]
    assert str(folder) in path and "kubernetes" not in path
    assert list(tmp_path.glob("plugins/*")) == [theirs.parent]
    assert pulumi.pulumi_environment()["PATH"] == path


@pytest.mark.parametrize(
    ("version", "imports", "used"),
    [("0.32.15", True, True), ("0.40.4", True, False), ("0.40.4", False, True), ("0.11.0", False, False)],
)
def test_an_installed_ollama_is_used_only_where_it_is_known_to_do(
    tmp_path, monkeypatch, version, imports, used
):
    program = tmp_path / "ollama"
    program.write_text(f"#!/bin/sh\necho 'Warning: client version is {version}'")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(ollama, "_install", lambda *_: None)
    assert (ollama.ensure_ollama(any_installed=True, imports=imports) == program) == used


def test_a_failing_program_is_quoted_without_its_progress_bars():
    with pytest.raises(Failure) as failure:
        run(["sh", "-c", r"printf '\033[?25lcopying 5%%\033[K\n\033[A\033[?25hno \033[31mspace\n'; exit 1"])
    assert str(failure.value) == "sh -c failed:\nno space"


def test_an_interrupted_build_starts_afresh_and_a_finished_one_is_kept():
    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        build_once("tool", interrupted)
    folder = build_once("tool", lambda folder: (folder / "whole").touch())
    assert build_once("tool", interrupted) == folder
    assert [path.name for path in folder.glob("[!.]*")] == ["whole"]


def test_a_failing_program_is_quoted_without_passwords():
    with pytest.raises(Failure) as failure:
        run(["sh", "-c", "echo cannot reach https://me:hunter2@example.com/simple >&2; exit 1"])
    assert str(failure.value) == "sh -c failed:\ncannot reach https://***@example.com/simple"


def test_hosts_get_the_versions_that_are_tested_here():
    assert f"supervisor=={importlib.metadata.version('supervisor')}" == SUPERVISOR
    assert importlib.metadata.version("uv") == UV_VERSION


@pytest.mark.parametrize(("version", "used"), [("0.9.30", False), (UV_VERSION, True), ("0.14.0", False)])
def test_an_installed_uv_is_used_only_in_the_range_that_is_known(tmp_path, monkeypatch, version, used):
    found = program(tmp_path / "uv", f"echo uv {version}")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert (uv.ensure_uv() == found) == used


def test_an_installed_haproxy_that_lacks_a_feature_is_passed_over_for_one_that_has_it(tmp_path, monkeypatch):
    for folder, lua in (("a", "-LUA"), ("b", "+LUA")):
        found = program(tmp_path / folder / "haproxy", f"echo HAProxy version 3.0.5 {lua} +OPENSSL +PROMEX")
    monkeypatch.setenv("PATH", f"{tmp_path}/a:{tmp_path}/b")
    assert haproxy.ensure_haproxy() == found


def test_a_cached_haproxy_with_no_lua_is_replaced_under_its_own_path(tmp_path, monkeypatch):
    def install(lua):
        return lambda it: program(it / "haproxy", f"echo HAProxy version 3.0.5 {lua} +OPENSSL +PROMEX")

    monkeypatch.setenv("INFERSTACK_CACHE", str(tmp_path))
    monkeypatch.setattr(haproxy, "all_programs", lambda _: ())
    monkeypatch.setattr(haproxy, "install_haproxy", install("+LUA"))
    running = haproxy.build_once("haproxy", install("-LUA")) / "haproxy"
    assert tmp_path in running.parents
    assert haproxy.ensure_haproxy() == running and "+LUA" in running.read_text()


def test_ollama_for_amd_is_both_of_its_archives_and_never_a_build_for_cuda(release, tmp_path, monkeypatch):
    monkeypatch.setattr("platform.system", lambda: "Linux")
    monkeypatch.setattr(ollama, "find_program", lambda _: None)
    # Stands in for conda-forge's zstd, so the archives need no compression.
    zstd = program(tmp_path / "z std/bin/zstd", "cat")
    monkeypatch.setattr(ollama, "conda_environment", lambda *_: zstd.parents[1])
    with pytest.raises(Failure, match="Only that release has Ollama for AMD"):
        ollama.ensure_ollama("0.24.0", gpu=True, amd=True)
    folder, sums = tmp_path / "site/ollama/ollama/releases/download/v0.24.0", ""
    folder.mkdir(parents=True)
    for suffix, member in (("", "bin/ollama"), ("-rocm", "lib/ollama/rocm/libggml-hip.so")):
        archive = folder / f"ollama-linux-{download.architecture()}{suffix}.tar.zst"
        with tarfile.open(archive, "w") as packed:
            packed.addfile(tarfile.TarInfo(member), io.BytesIO())
        sums += f"{hashlib.sha256(archive.read_bytes()).hexdigest()}  ./{archive.name}\n"
    (folder / "sha256sum.txt").write_text(sums)
    found = ollama.ensure_ollama("0.24.0", gpu=True, amd=True)
    assert found.exists() and (found.parent / "lib/ollama/rocm/libggml-hip.so").exists()


def test_a_site_is_silent_only_if_it_gives_no_answer_at_all(release):
    assert download.why_silent(f"{download.github()}/nothing-here") is None
    assert "refused" in download.why_silent(f"http://127.0.0.1:{free_ports(1)}")


def test_a_mac_is_refused_vllm_for_cpus_before_anything_is_installed(tmp_path, monkeypatch):
    target, chat = {"kind": "hosts", "gpu": "none", "hosts": ["localhost"]}, {"model": SMOL}
    config = {"inferstack:targets": {"local": target}, "inferstack:deployments": {"chat": chat}}
    (tmp_path / "Pulumi.dev.yaml").write_text(json.dumps({"config": config}))
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    monkeypatch.setattr(haproxy, "all_programs", lambda _: [])
    monkeypatch.setattr(haproxy, "install_haproxy", lambda _: pytest.fail("HAProxy was installed first"))
    with pytest.raises(Failure, match="no build for CPUs on macOS"):
        set_up(StackState(tmp_path, "dev"), "up")
