# Previews each of DEPLOYED_STACKS, then runs `make up` for those that would change, in that order.
# inferstack's docs/pull-requests.md says what to set.
name: Deploy

on:
  push:
    branches: [main] # every commit, because only the newest may deploy
  workflow_dispatch:
    inputs:
      stack:
        description: One of DEPLOYED_STACKS. Leave it empty for all.

permissions: {}

jobs:
  stacks:
    if: vars.DEPLOYED_STACKS != '' && vars.DEPLOYED_STACKS != '[]' && github.ref == 'refs/heads/main'
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    permissions:
      contents: read
    outputs:
      names: ${{ steps.choose.outputs.names }}
      stacks: ${{ steps.choose.outputs.stacks }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - run: python3 .github/scripts/deploy.py require-head
        env:
          GITHUB_TOKEN: ${{ github.token }}
      - id: choose
        env:
          DEPLOYED_STACKS: ${{ vars.DEPLOYED_STACKS }}
          WANTED: ${{ inputs.stack }}
        run: python3 .github/scripts/deploy.py choose >> "$GITHUB_OUTPUT"

  # Its review is in the run's summary, for whoever approves the update.
  preview:
    needs: stacks
    strategy:
      fail-fast: false
      matrix:
        stack: ${{ fromJSON(needs.stacks.outputs.stacks) }}
    runs-on: ${{ vars.STACK_RUNNER || 'ubuntu-24.04' }}
    timeout-minutes: 20
    environment: ${{ matrix.stack }}-preview # holds read-only credentials
    permissions:
      contents: read
      id-token: write # for the login; the token names the environment above
    env:
      STACK: ${{ fromJSON(needs.stacks.outputs.names)[matrix.stack] }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: actions/setup-python@e797f83bcb11b83ae66e0230d6156d7c80228e7c # v6.0.0
        with:
          python-version: "3.12"
      - run: make install
      - if: vars.OIDC_IDENTITY != ''
        uses: ./.github/actions/login
        with:
          identity: ${{ vars.OIDC_IDENTITY }}
      - name: Preview
        env: # what the login exported comes first
          PULUMI_BACKEND_URL: ${{ env.PULUMI_BACKEND_URL || vars.PULUMI_BACKEND_URL }}
          PULUMI_ACCESS_TOKEN: ${{ env.PULUMI_ACCESS_TOKEN || secrets.PULUMI_ACCESS_TOKEN }}
          PULUMI_CONFIG_PASSPHRASE: ${{ env.PULUMI_CONFIG_PASSPHRASE || secrets.PULUMI_CONFIG_PASSPHRASE }}
          AWS_ACCESS_KEY_ID: ${{ env.AWS_ACCESS_KEY_ID || secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ env.AWS_SECRET_ACCESS_KEY || secrets.AWS_SECRET_ACCESS_KEY }}
          KUBECONFIG_TEXT: ${{ env.KUBECONFIG_TEXT || secrets.KUBECONFIG_TEXT }}
          HF_TOKEN: ${{ env.HF_TOKEN || secrets.HF_TOKEN }}
          INFERSTACK_SSH_PRIVATE_KEY: ${{ env.INFERSTACK_SSH_PRIVATE_KEY || secrets.INFERSTACK_SSH_PRIVATE_KEY }}
          RUNAI_CLIENT_ID: ${{ env.RUNAI_CLIENT_ID || secrets.RUNAI_CLIENT_ID }}
          RUNAI_CLIENT_SECRET: ${{ env.RUNAI_CLIENT_SECRET || secrets.RUNAI_CLIENT_SECRET }}
        run: .github/scripts/with_credentials.sh make -s review | tee "$RUNNER_TEMP/${STACK##*/}.md" "$GITHUB_STEP_SUMMARY"
        shell: bash # with pipefail
      - uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: review-${{ matrix.stack }}
          path: ${{ runner.temp }}/${{ matrix.stack }}.md
          overwrite: true
          retention-days: 7

  changed:
    needs: [stacks, preview]
    if: ${{ !cancelled() && needs.stacks.result == 'success' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    permissions:
      contents: read
    outputs:
      stacks: ${{ steps.changed.outputs.stacks }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: actions/download-artifact@634f93cb2916e3fdff6788551b99b062d0335ce0 # v5.0.0
        with:
          pattern: review-*
          merge-multiple: true
          path: ${{ runner.temp }}/reviews
      - id: changed
        env:
          STACKS: ${{ needs.stacks.outputs.stacks }}
        run: python3 .github/scripts/deploy.py changed "$RUNNER_TEMP/reviews" >> "$GITHUB_OUTPUT"

  up:
    needs: [stacks, changed]
    if: ${{ !cancelled() && needs.changed.result == 'success' && needs.changed.outputs.stacks != '[]' }}
    strategy:
      max-parallel: 1
      fail-fast: true
      matrix:
        stack: ${{ fromJSON(needs.changed.outputs.stacks) }}
    # For each stack, so that one that waits for approval holds up no later run's other stacks.
    concurrency:
      group: deploy-${{ matrix.stack }}
      cancel-in-progress: false
    runs-on: ${{ vars.STACK_RUNNER || 'ubuntu-24.04' }}
    timeout-minutes: 360
    environment: ${{ matrix.stack }} # holds the credentials, behind its required reviewers
    permissions:
      contents: read
      id-token: write # for the login; the token names the environment above
    env:
      STACK: ${{ fromJSON(needs.stacks.outputs.names)[matrix.stack] }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: actions/setup-python@e797f83bcb11b83ae66e0230d6156d7c80228e7c # v6.0.0
        with:
          python-version: "3.12"
      - run: python3 .github/scripts/deploy.py require-head
        env:
          GITHUB_TOKEN: ${{ github.token }}
      - run: make install
      - if: vars.OIDC_IDENTITY != ''
        uses: ./.github/actions/login
        with:
          identity: ${{ vars.OIDC_IDENTITY }}
      - name: Update
        env: # what the login exported comes first
          PULUMI_BACKEND_URL: ${{ env.PULUMI_BACKEND_URL || vars.PULUMI_BACKEND_URL }}
          PULUMI_ACCESS_TOKEN: ${{ env.PULUMI_ACCESS_TOKEN || secrets.PULUMI_ACCESS_TOKEN }}
          PULUMI_CONFIG_PASSPHRASE: ${{ env.PULUMI_CONFIG_PASSPHRASE || secrets.PULUMI_CONFIG_PASSPHRASE }}
          AWS_ACCESS_KEY_ID: ${{ env.AWS_ACCESS_KEY_ID || secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ env.AWS_SECRET_ACCESS_KEY || secrets.AWS_SECRET_ACCESS_KEY }}
          KUBECONFIG_TEXT: ${{ env.KUBECONFIG_TEXT || secrets.KUBECONFIG_TEXT }}
          HF_TOKEN: ${{ env.HF_TOKEN || secrets.HF_TOKEN }}
          INFERSTACK_SSH_PRIVATE_KEY: ${{ env.INFERSTACK_SSH_PRIVATE_KEY || secrets.INFERSTACK_SSH_PRIVATE_KEY }}
          RUNAI_CLIENT_ID: ${{ env.RUNAI_CLIENT_ID || secrets.RUNAI_CLIENT_ID }}
          RUNAI_CLIENT_SECRET: ${{ env.RUNAI_CLIENT_SECRET || secrets.RUNAI_CLIENT_SECRET }}
        run: .github/scripts/with_credentials.sh make up
