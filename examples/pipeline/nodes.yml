# Plans a pull request, and signs and applies a merge. docs/pipeline.md says what it needs.
name: Nodes

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read
  id-token: write

defaults:
  run:
    shell: bash

env:
  NODEPREP_URL: ${{ vars.NODEPREP_URL }}
  NODEPREP_SHA256: ${{ vars.NODEPREP_SHA256 }}

jobs:
  plan:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2
      - &install
        name: Install nodeprep
        run: |
          cd "$RUNNER_TEMP"
          curl -fsSL -o nodeprep.tar.gz "$NODEPREP_URL"
          echo "$NODEPREP_SHA256  nodeprep.tar.gz" | sha256sum --check
          mkdir nodeprep && tar -xzf nodeprep.tar.gz -C nodeprep --strip-components 1
          echo "$PWD/nodeprep" >>"$GITHUB_PATH"
      - run: nodeprep validate
      # The checkout is the pull request's merge, so its first parent is the base.
      - run: nodeprep diff --base HEAD~1 --format markdown >>"$GITHUB_STEP_SUMMARY"
      - uses: aws-actions/configure-aws-credentials@v4
        with:
          role-to-assume: ${{ vars.PLAN_ROLE }}
          aws-region: us-east-1
      - run: |
          { echo '```'; nodeprep plan; echo '```'; } | tee -a "$GITHUB_STEP_SUMMARY"

  apply:
    if: github.event_name == 'push'
    runs-on: ubuntu-24.04
    environment: production
    # A later merge waits for the rollout before it, and does not cancel it.
    concurrency: nodes
    steps:
      - uses: actions/checkout@v4
      - *install
      - uses: aws-actions/configure-aws-credentials@v4
        with:
          role-to-assume: ${{ vars.APPLY_ROLE }}
          aws-region: us-east-1
      - run: nodeprep apply --yes
