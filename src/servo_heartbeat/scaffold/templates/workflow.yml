name: Heartbeat

on:
  schedule:
    - cron: "23 * * * *" # off the hour, when GitHub delays fewer runs
  workflow_dispatch:

permissions:
  actions: read
  contents: read
  issues: read
  pull-requests: read

# One beat at a time, so that each starts from the state and the ledger of the last.
concurrency:
  group: heartbeat
  cancel-in-progress: false

jobs:
  beat:
    runs-on: ubuntu-latest
    timeout-minutes: 55
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 50
          persist-credentials: false
      # The ceilings are in .servo/heartbeat.yml. With neither key, findings are only listed.
      - uses: servo/heartbeat@v1
        with:
          target: .
          anthropic-api-key: ${{ secrets.ANTHROPIC_API_KEY }}
          openai-api-key: ${{ secrets.OPENAI_API_KEY }}
