"""The decisions of the deploy workflow. Each command prints a step's outputs, or fails."""

import json
import os
import sys
import urllib.request
from pathlib import Path

from affected_stacks import deployed_stacks


def require_head() -> None:
    """A run that is repeated, or approved late, would bring back an old commit and its quotas."""
    request = urllib.request.Request(
        "{GITHUB_API_URL}/repos/{GITHUB_REPOSITORY}/git/ref/heads/{GITHUB_REF_NAME}".format_map(os.environ),
        headers={"Authorization": f"Bearer {os.environ['GITHUB_TOKEN']}"},
    )
    with urllib.request.urlopen(request, timeout=60) as response:
        head = json.load(response)["object"]["sha"]
    if head != os.environ["GITHUB_SHA"]:
        sys.exit(f"::error::The branch has moved on to {head[:7]}. The run for that commit deploys it.")


def choose() -> None:
    """Every deployed stack, or the one that was asked for by hand."""
    names, wanted = deployed_stacks(), os.environ.get("WANTED", "").strip()
    chosen = [short for short, full in names.items() if wanted in ("", short, full)]
    if not chosen:
        sys.exit(f"::error::That stack is not in DEPLOYED_STACKS, which has: {', '.join(names)}.")
    print(f"names={json.dumps(names)}")
    print(f"stacks={json.dumps(chosen)}")


def changed(folder: str) -> None:
    """Those whose review shows a change, up to the first whose review did not pass."""
    found = []
    for stack in json.loads(os.environ["STACKS"]):
        review = Path(folder, f"{stack}.md")
        if not review.exists():
            break
        unchanged = f"## Stack `{stack}`: no changes" in review.read_text(encoding="utf-8").splitlines()[:2]
        if os.environ["GITHUB_EVENT_NAME"] == "workflow_dispatch" or not unchanged:
            found.append(stack)
    print(f"stacks={json.dumps(found)}")


if __name__ == "__main__":
    {"require-head": require_head, "choose": choose, "changed": changed}[sys.argv[1]](*sys.argv[2:])
