"""A Pulumi program that registers the objects in objects.json, each after the one before.

The real provider writes a file for each object that it creates, in place of calling a cluster.
An entry with `pulumiType`, `name` and `inputs` is a resource that is no plain manifest.
"""

import json
from pathlib import Path

import pulumi
import pulumi_kubernetes as kubernetes
from pulumi.output import UNKNOWN

provider = kubernetes.Provider("files", kubeconfig="", render_yaml_to_directory="created")


def late(value):
    """`{"late": X}` is X in an update, and unknown in a preview."""
    if isinstance(value, dict):
        if "late" in value:
            return pulumi.Output.from_input(UNKNOWN if pulumi.runtime.is_dry_run() else value["late"])
        return {key: late(item) for key, item in value.items()}
    return [late(item) for item in value] if isinstance(value, list) else value


earlier = []
for manifest in json.loads(Path("objects.json").read_text()):
    options = pulumi.ResourceOptions(provider=provider, depends_on=earlier)
    if "pulumiType" in manifest:
        token, name, manifest = manifest["pulumiType"], manifest["name"], manifest["inputs"]
    else:
        group = manifest["apiVersion"] if "/" in manifest["apiVersion"] else "core/v1"
        token, name = f"kubernetes:{group}:{manifest['kind']}", manifest["metadata"]["name"]
    earlier = [pulumi.CustomResource(token, name, late(manifest), options)]
