#!/usr/bin/env bash
# Runs a command with a workflow's credentials, against a backend that outlives the runner.
set -euo pipefail

# A secret that is not set arrives as "", which Pulumi would take for an empty passphrase.
for name in PULUMI_BACKEND_URL PULUMI_ACCESS_TOKEN PULUMI_CONFIG_PASSPHRASE AWS_ACCESS_KEY_ID \
  AWS_SECRET_ACCESS_KEY HF_TOKEN INFERSTACK_SSH_PRIVATE_KEY RUNAI_CLIENT_ID RUNAI_CLIENT_SECRET; do
  if [[ -z "${!name:-}" ]]; then unset "$name"; fi
done

if [[ -z "${PULUMI_BACKEND_URL:-}${PULUMI_ACCESS_TOKEN:-}" ]] && ! grep -qs '^backend:' Pulumi.yaml; then
  echo "::error::No shared state backend. Set the variable PULUMI_BACKEND_URL, the secret PULUMI_ACCESS_TOKEN, or backend.url in Pulumi.yaml." >&2
  exit 1
fi

if [[ -n "${KUBECONFIG_TEXT:-}" ]]; then
  KUBECONFIG=$(mktemp "${RUNNER_TEMP:-/tmp}/kubeconfig.XXXXXX")
  export KUBECONFIG
  trap 'rm -f "$KUBECONFIG"' EXIT
  printf '%s\n' "$KUBECONFIG_TEXT" > "$KUBECONFIG"
fi
unset KUBECONFIG_TEXT

"$@"
