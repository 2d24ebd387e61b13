# Reviews each stack that a pull request affects.
# inferstack's docs/pull-requests.md says what to set.
name: Review

on: [pull_request, merge_group]

permissions: {}

concurrency:
  group: review-${{ github.event.pull_request.number || github.ref }}
  cancel-in-progress: true

jobs:
  stacks:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    permissions:
      contents: read
    outputs:
      base: ${{ steps.find.outputs.base }}
      names: ${{ steps.find.outputs.names }}
      previewed: ${{ steps.find.outputs.previewed }}
      planned: ${{ steps.find.outputs.planned }}
      trusted: ${{ steps.find.outputs.trusted }}
    env:
      # GitHub gives forks and Dependabot no secrets, and a token that cannot comment.
      # What is in the merge queue was put there by someone who may write.
      TRUSTED: >-
        ${{ github.event_name == 'merge_group'
        || (github.event.pull_request.head.repo.full_name == github.repository && github.actor != 'dependabot[bot]') }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          # A pull request's merge has the base branch as its first parent. A queue's base may be further back.
          fetch-depth: ${{ github.event_name == 'merge_group' && '0' || '2' }}
          persist-credentials: false
      - id: find
        env:
          BASE: ${{ github.event.merge_group.base_sha }}
          DEPLOYED_STACKS: ${{ vars.DEPLOYED_STACKS }}
        run: python3 .github/scripts/affected_stacks.py >> "$GITHUB_OUTPUT"

  preview:
    needs: stacks
    if: needs.stacks.outputs.previewed != '[]'
    strategy:
      fail-fast: false
      matrix:
        stack: ${{ fromJSON(needs.stacks.outputs.previewed) }}
    runs-on: ${{ vars.STACK_RUNNER || 'ubuntu-24.04' }}
    timeout-minutes: 20
    environment: ${{ matrix.stack }}-preview # holds read-only credentials
    permissions:
      contents: read
      id-token: write # for the login; the token names the environment above
    env:
      STACK: ${{ matrix.stack }}
      FULL_NAME: ${{ fromJSON(needs.stacks.outputs.names)[matrix.stack] }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          path: change
          persist-credentials: false
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          ref: ${{ needs.stacks.outputs.base }}
          path: base
          persist-credentials: false
      - uses: actions/setup-python@e797f83bcb11b83ae66e0230d6156d7c80228e7c # v6.0.0
        with:
          python-version: "3.12"
      # Two environments: the rules' code is in the package, so the base's pack needs the base's package.
      - run: make -C base install && make -C change install
      - if: vars.OIDC_IDENTITY != ''
        uses: ./base/.github/actions/login
        with:
          identity: ${{ vars.OIDC_IDENTITY }}
      - name: Preview
        working-directory: change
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
        run: |
          ../base/.github/scripts/with_credentials.sh \
            .venv/bin/inferstack review --stack "$FULL_NAME" --policy-pack ../base/policies \
            | tee "../$STACK.md" "$GITHUB_STEP_SUMMARY"
        shell: bash # with pipefail
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: review-${{ matrix.stack }}
          path: ${{ matrix.stack }}.md
          overwrite: true
          retention-days: 7

  # No secret and no environment, and never a runner of your own. It reads the change and runs none of it.
  plan:
    needs: stacks
    if: needs.stacks.outputs.planned != '[]'
    strategy:
      fail-fast: false
      matrix:
        stack: ${{ fromJSON(needs.stacks.outputs.planned) }}
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: read
    env:
      STACK: ${{ matrix.stack }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          path: change
          persist-credentials: false
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          ref: ${{ needs.stacks.outputs.base }}
          path: base
          persist-credentials: false
      - uses: actions/setup-python@e797f83bcb11b83ae66e0230d6156d7c80228e7c # v6.0.0
        with:
          python-version: "3.12"
      - run: make -C base install
      - name: Plan
        run: |
          base/.venv/bin/inferstack review "change/Pulumi.$STACK.yaml" --offline \
            --base "base/Pulumi.$STACK.yaml" --policy-pack base/policies \
            | tee "$STACK.md" "$GITHUB_STEP_SUMMARY"
        shell: bash # with pipefail
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: review-${{ matrix.stack }}
          path: ${{ matrix.stack }}.md
          overwrite: true
          retention-days: 7

  # The only job that can write to the repository. It runs the base branch's script and none of the change's code.
  comment:
    needs: [stacks, preview, plan]
    if: ${{ !cancelled() && github.event_name == 'pull_request' && needs.stacks.outputs.trusted == 'true' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    permissions:
      contents: read
      pull-requests: write
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          ref: ${{ needs.stacks.outputs.base }}
          sparse-checkout: .github
          persist-credentials: false
      - uses: actions/download-artifact@634f93cb2916e3fdff6788551b99b062d0335ce0 # v5.0.0
        with:
          pattern: review-*
          merge-multiple: true
          path: ${{ runner.temp }}/reviews
      - env:
          GITHUB_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.number }}
          COMMIT: ${{ github.event.pull_request.head.sha }}
          PREVIEWED: ${{ needs.stacks.outputs.previewed }}
          PLANNED: ${{ needs.stacks.outputs.planned }}
        run: python3 .github/scripts/comment.py "$RUNNER_TEMP/reviews"

  # One name to require in branch protection, whichever stacks were reviewed.
  reviewed:
    needs: [stacks, preview, plan]
    if: always()
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    steps:
      - env:
          PASSED: ${{ !contains(needs.*.result, 'failure') && !contains(needs.*.result, 'cancelled') }}
        run: test "$PASSED" = true
