# Runs before a preview or an update, in each environment that has the variable OIDC_IDENTITY.
# Put your cloud's steps in place of the one below. inferstack's docs/pull-requests.md has them for each.
name: Log in
description: Trade this job's OIDC token for credentials that expire with it

inputs:
  identity:
    description: The role, service account or client id of this environment
    required: true

runs:
  using: composite
  steps:
    - shell: bash
      run: |
        echo "::error::OIDC_IDENTITY is set, but .github/actions/login/action.yml has no steps for your cloud yet."
        exit 1
