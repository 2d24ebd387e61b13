"""A secret that the last release kept in its copy of the stack file."""

import pytest

from inferstack.toolchain.stack_file import secrets_in
from tests.testbed.clone import Clone
from tests.testbed.project import run
from tests.testbed.releases import TODAY

SECRET = "  two lines,\nwith an end\n"
IN_THE_COPY = 'pulumi config set --secret inferstack:sshPrivateKey --config-file "$INFERSTACK_CONFIG_FILE"'
NESTED = 'pulumi config set --secret --path inferstack:apiKeys.a b --config-file "$INFERSTACK_CONFIG_FILE"'


@pytest.mark.parametrize("salted_since", [pytest.param(False, marks=pytest.mark.thorough), True])
def test_it_moves_into_the_stack_file_unchanged(release, tmp_path, salted_since):
    clone = Clone(tmp_path, "dev", release)
    clone.deployments.clear()
    clone.save()
    clone.stack_file.write_text(f"# A comment\n{clone.stack_file.read_text()}")
    salt = " && pulumi preview" * salted_since
    held = clone.by_hand(f"{IN_THE_COPY} && {NESTED} && env{salt}", stdin=f"{SECRET}\n").stdout
    copy = clone.directory / ".inferstack/Pulumi.dev.yaml"
    assert "secure" in copy.read_text() and ("encryptionsalt" in clone.stack_file.read_text()) == salted_since

    clone.install(TODAY)
    if salted_since:
        variables = dict(
            line.split("=", 1) for line in held.splitlines() if line.startswith(("PULUMI_", "PATH="))
        )
        plain = run(
            ["pulumi", "preview"],
            cwd=clone.directory,
            env=variables | clone.env | {"PATH": variables["PATH"]},
            check=False,
        )
        assert plain.returncode and "which Pulumi does not read" in plain.text
    moved = clone.pulumi("config", "get", "inferstack:sshPrivateKey")
    assert (
        moved.stdout == f"{SECRET}\n" and "moved inferstack:apiKeys, inferstack:sshPrivateKey" in moved.stderr
    )
    assert list(secrets_in(clone.stack_file)["inferstack:apiKeys"]) == ["a"]
    assert not copy.exists() and clone.stack_file.read_text().startswith("# A comment\n")
