import functools
import hashlib
import importlib.metadata
import io
import tarfile
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from inferstack.errors import Failure
from inferstack.hosts.agent.install import SUPERVISOR
from inferstack.toolchain import download, pulumi
from inferstack.toolchain.cache import build_once
from inferstack.toolchain.programs import run
from inferstack.toolchain.uv import UV_VERSION


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("INFERSTACK_CACHE", str(tmp_path / "cache"))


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
