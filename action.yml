name: Servo Heartbeat
description: Finds what is broken in a repository, fixes it under a hard cost ceiling, and proves the fix.
author: servo

branding:
  icon: activity
  color: red

# An empty input is unset. Those that .servo/heartbeat.yml can also set have no `default`, which would beat the file.
inputs:
  mode:
    description: >-
      `run` discovers, then works on what it found. `discover` only triages, and needs no key and no oracle.
      `dispatch` works on the findings already in the inbox.
      `publish` turns the results in .servo/triage into pull requests and issues. Give it a job of its own.
      `fleet-plan` shares `cost-ceiling` over many repositories as the output `matrix`.
      `fleet-report` sums up those jobs' artifacts, downloaded into `target`.
    default: run
  target:
    description: The repository's folder, relative to the workspace.
    default: .
  repository:
    description: The `owner/name` whose CI runs and issues are read. Unset, the workflow's own repository.
  repositories:
    description: Under `fleet-plan`, the repositories, as `owner/name` or addresses, separated by commas or new lines.
  org:
    description: Under `fleet-plan`, the organisation whose repositories with `topic` are served.
  topic:
    description: Under `fleet-plan`, the topic that puts a repository of `org` in the fleet.
  cost-ceiling:
    description: >-
      The most that may be spent, in USD: on the whole beat under `run`, on each candidate under `dispatch`,
      on all jobs together under `fleet-plan`.
      Unset, `budget.cost_ceiling` of .servo/heartbeat.yml, or else 2.00.
  max-candidates:
    description: >-
      How many findings one beat may work on. Unset, `budget.max_candidates` of .servo/heartbeat.yml, or else 3.
  max-iterations:
    description: >-
      How many rounds of agent and oracle one finding gets.
      Unset, `budget.max_iterations` of .servo/heartbeat.yml, or else 5.
  daily-ceiling:
    description: >-
      The most that may be spent in any 24 hours, in USD.
      Unset, `budget.daily_ceiling` of .servo/heartbeat.yml, or else 10.00.
  finding:
    description: Work on this finding only. A unique prefix of its id is enough.
  skip:
    description: Ids of findings to leave alone until they are reopened, separated by commas or spaces.
  reopen:
    description: Ids of findings to put back in the queue, separated by commas or spaces.
  dry-run:
    description: Say what would be attempted or published, and do neither.
    default: "false"
  agent:
    description: >-
      `auto` (by which key is set), `claude`, `codex`, `command` or `none`.
      Unset, `agent.kind` of .servo/heartbeat.yml, or else `auto`.
  model:
    description: >-
      The model that the agent uses. Unset, `agent.model` of .servo/heartbeat.yml, or else heartbeat's choice for that agent.
  github-token:
    description: >-
      Reads CI runs, issues and artifacts. It needs `read` on contents, actions, issues and pull-requests.
      Under `publish` it needs `write` on contents, issues and pull-requests.
    default: ${{ github.token }}
  anthropic-api-key:
    description: The key that pays for Claude Code. Pass it from a secret. The agent itself never holds it.
  openai-api-key:
    description: The key that pays for Codex. Pass it from a secret. The agent itself never holds it.
  upload-artifact:
    description: Save .servo/triage (the inbox, the report and the patches) as an artifact, also after a refusal.
    default: "true"
  artifact-name:
    description: The artifact's name.
    default: servo-triage
  retention-days:
    description: How many days the artifact is kept.
    default: "14"
  restore-state:
    description: Start from the state that the last beat saved, so that nothing is paid for twice.
    default: "true"
  fail-on-refusal:
    description: Fail the step when the beat exits with 2. With `false` it succeeds, and `exit-code` and `reason` tell.
    default: "true"

outputs:
  exit-code:
    description: 0 when the beat completed, whatever came of its attempts. 2 when the environment or the call prevented it.
  reason:
    description: Why the beat was refused, such as `oracle_missing`, or `lock_contended`. Otherwise empty.
  open-actionable:
    description: How many findings are still open and could be worked on.
  dispatched:
    description: How many findings this beat attempted.
  passed:
    description: How many of those attempts left a proven patch.
  spent-usd:
    description: What this beat spent, in USD.
  halted-by-budget:
    description: "`true` when a ceiling stopped the beat early, else `false`."
  report:
    description: The path of report.json, relative to the workspace.
  artifact-id:
    description: The id of the uploaded artifact. Empty when none was uploaded.
  matrix:
    description: Under `fleet-plan`, the jobs, as JSON for `strategy.matrix`. Otherwise empty.

runs:
  using: docker
  image: Dockerfile
