"""Notices: what a person should know about a run that was not refused. Every code is in one table."""

from enum import StrEnum

from msgspec import Struct


class NoticeLevel(StrEnum):
    NOTICE = "notice"
    WARNING = "warning"


class NoticeCode(StrEnum):
    """A notice's code, with its usual level, its meaning, and what to do about it."""

    level: NoticeLevel
    meaning: str
    recovery: str

    def __new__(cls, name: str, level: str = "", meaning: str = "", recovery: str = "") -> "NoticeCode":
        code = str.__new__(cls, name)
        code._value_, code.level, code.meaning, code.recovery = name, NoticeLevel(level), meaning, recovery
        return code

    # The beat
    LOCK_CONTENDED = (
        "lock_contended",
        "notice",
        "Another beat is running on this target, so this one did nothing.",
        "Run again when the other beat has ended.",
    )
    DEADLINE = (
        "deadline",
        "warning",
        "The beat reached `budget.deadline`, so it stopped and saved.",
        "Wait for the next beat, which keeps the agent's changes so far, or raise `budget.deadline`.",
    )
    HALTED = (
        "halted",
        "notice",
        "A ceiling stopped the work.",
        "Wait for the next beat or the next day, or raise the ceiling.",
    )
    INBOX_DAMAGED = (
        "inbox_damaged",
        "warning",
        "Some lines of the inbox could not be read. The rest loaded.",
        "Repair the lines in `inbox.damaged.txt` and put them back, or do without them.",
    )
    LEDGER_DAMAGED = (
        "ledger_damaged",
        "warning",
        "Some lines of the ledger could not be read, so they do not count toward the daily ceiling.",
        "Check `ledger.damaged`, and lower `daily_ceiling` for a day if they held real spending.",
    )
    PULL_REQUESTS_UNREAD = (
        "pull_requests_unread",
        "warning",
        "Heartbeat could not read its own pull requests, so it used their last known state.",
        "Give the token `pull-requests: read`.",
    )
    REQUESTS_UNREAD = (
        "requests_unread",
        "warning",
        "A pull request's comments, reviews, CI or branch, or the dashboard's comments, could not be read.",
        "Fix the cause that the notice names. A later beat reads them again.",
    )

    # Health alerts, which are findings too
    WATCHER_FAILED = (
        "watcher_failed",
        "warning",
        "A watcher could not scan or could not read every file, or its pack has a fault.",
        "Run `heartbeat doctor`. Install the scanner with `setup`, or fix the files that it cannot read.",
    )
    ORACLE_FLAKY = (
        "oracle_flaky",
        "warning",
        "The oracle was red and then green on the same commit, so nothing is attempted on it.",
        "Fix the flaky check. Reopen the alert to check the same commit again.",
    )
    ORACLE_DISAGREES_WITH_CI = (
        "oracle_disagrees_with_ci",
        "warning",
        "The oracle is red on a commit where CI is green.",
        "Run `heartbeat doctor`, and install what the oracle lacks with `setup`.",
    )
    FAILURES_EXCUSED = (
        "failures_excused",
        "notice",
        "Tests or checks fail only here, or are flaky, so they do not count against a patch.",
        "Nothing is needed. For stronger proof, install what they lack with `setup`, or fix them.",
    )
    NOT_EXCUSED = (
        "not_excused",
        "warning",
        "A failure may be flaky or happen only here, but it cannot be excused, so it counts against patches.",
        "Make the change that the notice names.",
    )
    CI_UNCONFIRMED = (
        "ci_unconfirmed",
        "warning",
        "The oracle is red, and CI's results could not be read to compare, so nothing was attempted.",
        "Wait for the next beat.",
    )
    STORE_LOSS = (
        "store_loss",
        "warning",
        "The saved state is deleted, expired or unreadable, so earlier spending or skips are unknown.",
        "If the notice gives a time, wait until then, or skip the alert to allow spending now.",
    )
    TRACKER_DOWN = (
        "tracker_down",
        "warning",
        "The tracker cannot be read or written, or two beats ran with no `publish` between them.",
        "Fix the cause in the notice. The next run catches up.",
    )

    # Dispatch
    NO_BASE = (
        "no_base",
        "warning",
        "There is no commit to work on.",
        "Check out the default branch of a git repository, or name a commit with `--base`.",
    )
    BASE_BEHIND = (
        "base_behind",
        "notice",
        "The checkout is older than the commit that the state is about, so the beat changed nothing.",
        "Start a new run instead of a re-run. On your own machine, pull, or use `--base HEAD`.",
    )
    OTHER_BRANCH = (
        "other_branch",
        "notice",
        "Another branch is checked out, so the tip of the default branch was used.",
        "Use `--base HEAD` to work on the checked-out commit.",
    )
    NO_SANDBOX = (
        "no_sandbox",
        "warning",
        "The agent, `setup` and the oracle run without a sandbox.",
        "Install bubblewrap, and remove `sandbox: none` from the config.",
    )
    HOSTS_BLOCKED = (
        "hosts_blocked",
        "warning",
        "The agent, the oracle or another command asked for a host that `network.allow` does not list.",
        "If the project needs the host and you trust it, use the line in the notice. Otherwise do nothing.",
    )
    NO_AGENT = (
        "no_agent",
        "warning",
        "No key is set that a built-in agent can use, so only free fixers run.",
        "Set a provider's key, or `agent.command` in the config.",
    )
    ORACLE_NOT_RUN = (
        "oracle_not_run",
        "notice",
        "A dry run does not run the oracle, so its plan assumes a green base.",
        "Run without `--dry-run`.",
    )
    NOT_A_CANDIDATE = (
        "not_a_candidate",
        "notice",
        "The finding named by `--finding` is not open and actionable.",
        "Run `heartbeat reopen ID` if you want another attempt.",
    )
    ISSUES_WAIT = (
        "issues_wait",
        "notice",
        "Findings wait, because the base is red or because `publish.max_issues` is reached.",
        "Get the oracle to pass on the base, or wait for a later beat.",
    )
    MAX_OPEN = (
        "max_open",
        "notice",
        "`publish.max_open` patches await review, so nothing more is paid for.",
        "Merge or close a pull request, or raise `publish.max_open`.",
    )
    UPDATE_NOT_ATTEMPTED = (
        "update_not_attempted",
        "notice",
        "A dependency update could not be confirmed, or could not be shown to break the oracle.",
        "Fix the cause in the notice. A new head, `setup` or oracle has the update tried again.",
    )
    TRUST_UNCONFIRMED = (
        "trust_unconfirmed",
        "warning",
        "GitHub could not confirm who has write access, so no issue was attempted.",
        "Fix the cause in the notice. The next beat tries again.",
    )
    ISSUE_UNTRUSTED_AUTHOR = (
        "issue_untrusted_author",
        "notice",
        "The issue's author has no write access, and no maintainer has labelled its current text.",
        "Read the issue, then add the label that `issues.label` names.",
    )
    ISSUE_LABEL_MISSING = (
        "issue_label_missing",
        "notice",
        "`issues.require_label` is set, and the issue has no such label.",
        "Add the label that `issues.label` names.",
    )
    ISSUE_LABEL_UNCONFIRMED = (
        "issue_label_unconfirmed",
        "notice",
        "The label was added before the last edit, or by someone without write access.",
        "Read the issue, then remove the label and add it again.",
    )
    ISSUE_CLOSED = ("issue_closed", "notice", "The issue was closed after it was discovered.", "Nothing.")
    ISSUE_TRANSFERRED = (
        "issue_transferred",
        "notice",
        "The issue was moved to another repository after it was discovered.",
        "Nothing.",
    )
    ISSUE_DELETED = ("issue_deleted", "notice", "The issue was deleted after it was discovered.", "Nothing.")
    FIXER_MISSING = (
        "fixer_missing",
        "warning",
        "A watcher's free fixer could not start, or its pack's `fix` failed.",
        "Install it with `setup`, or correct the watcher's `fix`.",
    )
    PROVIDER_DISRUPTED = (
        "provider_disrupted",
        "warning",
        "Rate limits or overloads of the provider cut an attempt short, so the beat paid for no more.",
        "Wait for the next beat. If it repeats, check the provider's status and your rate limits.",
    )
    REQUEST_REFUSED = (
        "request_refused",
        "warning",
        "The meter refused a request whose cost it could not bound.",
        "Turn off the agent's feature that the notice names, or give the model a price.",
    )
    METER_UNUSED = (
        "meter_unused",
        "warning",
        "An agent that has a model changed files, but sent the meter no request.",
        "Take other keys and addresses out of `pass_env` and the agent's command, and set `provider`.",
    )
    AGENT_NOT_PINNED = (
        "agent_not_pinned",
        "warning",
        "The agent's program on the PATH is not the pinned version, so the meter may refuse its requests.",
        "Set `prefer_pinned_agent: true`, or install the pinned version.",
    )
    PATCH_STALE = (
        "patch_stale",
        "notice",
        "A saved patch is no longer proven on the new base, so it was discarded.",
        "Nothing. The finding is attempted again if it has attempts left.",
    )
    NOT_FETCHED = (
        "not_fetched",
        "warning",
        "The clone lacks Git LFS files, submodules or version tags, so the oracle runs without them.",
        "Fetch them as the notice says, or list the paths in `oracle.runs_without`.",
    )
    WORKTREE_NOT_KEPT = (
        "worktree_not_kept",
        "warning",
        "The patch was saved, but its worktree could not be made or is in use.",
        "Use the patch file, or remove the old worktree and its branch.",
    )
    WORKTREE_SPARSE = (
        "worktree_sparse",
        "notice",
        "A worktree has no JavaScript tests, which your own test runs would find, or the project is large.",
        "After reading the patch, run `git sparse-checkout disable` in the worktree to get every file.",
    )

    # Skills
    SKILL_SKIPPED = (
        "skill_skipped",
        "warning",
        "A skill could not be read or loaded.",
        "Run `heartbeat skills list`, and fix the skill that it names.",
    )
    NO_SKILLS = (
        "no_skills",
        "warning",
        "Skills are pinned, but the base commit has none.",
        "Commit the skills, or remove the pins.",
    )
    CAPABILITY_GAP = (
        "capability_gap",
        "warning",
        "A skill fits the task but cannot be used.",
        "Approve the skill, or supply what the notice says it needs.",
    )

    # State on GitHub Actions
    ONLY_TRIAGES = (
        "only_triages",
        "warning",
        "The saved state could not be used, so this beat spent nothing and will not be remembered.",
        "Run on the default branch, on a schedule or by hand, with `actions: read`.",
    )
    NOT_SAVED = (
        "not_saved",
        "warning",
        "`upload-artifact` is off, so the next beat will not know what this one did.",
        "Turn `upload-artifact` on.",
    )
    ARTIFACT_NOT_SAVED = (
        "artifact_not_saved",
        "warning",
        "The state could not be uploaded.",
        "Fix the cause in the notice, such as full artifact storage.",
    )
    STATE_TOO_LARGE = (
        "state_too_large",
        "warning",
        "The state is too large for a later beat to restore.",
        "Narrow the watchers' `paths`, and keep other files out of `.servo/triage`.",
    )
    CLAIM_FAILED = (
        "claim_failed",
        "warning",
        "The claim on the ceiling could not be uploaded or checked, so nothing was spent.",
        "Fix the cause in the notice, or set `restore-state: false`.",
    )
    AWAITS_CLAIM = (
        "awaits_claim",
        "notice",
        "The composite action paused the beat to upload its claim.",
        "Nothing. A later step of the action resumes the beat.",
    )
    CHARGED_IN_FULL = (
        "charged_in_full",
        "warning",
        "An earlier run may have spent money without saving, so its whole claim counts for the day.",
        "Wait 24 hours, or waive the charge: run with `skip` set to the id in the notice.",
    )
    OTHER_BEAT = (
        "other_beat",
        "notice",
        "Another beat on the same state has claimed the ceiling, so this one paid for nothing.",
        "Nothing. The next beat merges both states. One concurrency group keeps beats from overlapping.",
    )

    # Publishing
    NOTHING_TO_PUBLISH = (
        "nothing_to_publish",
        "warning",
        "There are no saved results to publish.",
        "Run a beat first, or download its artifact to `.servo/triage`.",
    )
    NOT_PUBLISHED = (
        "not_published",
        "warning",
        "One item could not be published. The others were not affected.",
        "Fix the cause in the notice, and publish again.",
    )
    NOT_PROPOSED = (
        "not_proposed",
        "notice",
        "No pull request was opened or updated for a patch.",
        "See the reason in the notice. The patch is in the artifact.",
    )
    UNSIGNED_COMMIT = (
        "unsigned_commit",
        "warning",
        "The default branch requires signed commits, and GitHub did not sign heartbeat's.",
        "Publish with `GITHUB_TOKEN` or an App's token, or sign the commit yourself.",
    )
    PULL_REQUESTS_NOT_ALLOWED = (
        "pull_requests_not_allowed",
        "warning",
        "The branch was pushed, but GitHub Actions may not open pull requests.",
        "Allow it in the repository's settings, or open the pull request with the link in the notice.",
    )
    DRAFTS_UNAVAILABLE = (
        "drafts_unavailable",
        "warning",
        "The branch was pushed, but GitHub refused a draft pull request. Some plans have none.",
        "Review the branch with the link in the notice, or set `publish.drafts: false`.",
    )
    IDENTITY_UNKNOWN = (
        "identity_unknown",
        "warning",
        "Beats will not recognise what this token publishes as heartbeat's own.",
        "Set `publish.identity` to the token's login.",
    )
    NO_OWNER = (
        "no_owner",
        "warning",
        "A decision is needed, but there is no owner to ask.",
        "Set `owner` in the config.",
    )
    OWNER_NOT_NOTIFIED = (
        "owner_not_notified",
        "warning",
        "The owner is also the author of the message, so GitHub does not notify them.",
        "Publish with another token, or name another owner.",
    )
    MESSAGE_WAITS = (
        "message_waits",
        "notice",
        "This beat has opened as many issues for the owner as it may.",
        "Nothing. A later beat sends the message.",
    )
    DASHBOARD_CLOSED = (
        "dashboard_closed",
        "notice",
        "The dashboard issue was closed, so it is no longer updated.",
        "Reopen it, or set `publish.dashboard: false`.",
    )

    # init
    IMAGE_LACKS_TOOL = (
        "image_lacks_tool",
        "notice",
        "The project needs a toolchain that the action's image lacks, so the workflow uses the runner's.",
        "To choose its version, set it up in a step before heartbeat's.",
    )
    WORKFLOW_UNREADABLE = (
        "workflow_unreadable",
        "warning",
        "A workflow file could not be read, so the oracle has none of its steps.",
        "Correct the file and run `heartbeat init --force`, or add its checks to oracle.sh.",
    )
    NOT_IN_SDIST = (
        "not_in_sdist",
        "warning",
        "The project runs check-manifest, which fails once the files that `init` wrote are committed.",
        "Add the lines `exclude oracle.sh` and `prune .servo` to `MANIFEST.in`.",
    )
    GIT_IGNORES = (
        "git_ignores",
        "warning",
        "Git ignores a file that `init` wrote.",
        "Add it with `git add --force`.",
    )

    # Fleet
    EMPTY_FLEET = (
        "empty_fleet",
        "warning",
        "No repository is left to work on.",
        "Check the list of repositories, or the organisation and topic.",
    )
    WAITING = (
        "waiting",
        "notice",
        "There are more repositories than this run can serve.",
        "Wait for a later run, or raise `cost-ceiling`.",
    )
    UNFUNDED = (
        "unfunded",
        "warning",
        "The ceiling cannot fund an agent in every repository.",
        "Raise `cost-ceiling`, or list fewer repositories.",
    )
    THIN_SHARES = (
        "thin_shares",
        "warning",
        "Some shares are too small for an agent to finish a fix.",
        "Raise the ceilings, or list fewer repositories.",
    )
    REPORTS_UNREAD = (
        "reports_unread",
        "warning",
        "The plan could not read the last beats' reports, so some shares are guesses.",
        "Give the token `actions: read` on the repository that runs the fleet.",
    )
    NO_PLAN = (
        "no_plan",
        "warning",
        "The report found no plan, so it cannot tell which jobs were lost.",
        "Download the plan's artifact too, or give `--plan`.",
    )


class Notice(Struct, frozen=True):
    level: NoticeLevel
    code: str  # not a NoticeCode, because a stored report may come from another release
    text: str

    @classmethod
    def of(cls, code: NoticeCode, text: str) -> "Notice":
        return cls(code.level, code, text)

    @property
    def text_with_code(self) -> str:
        """The text as a person sees it. It ends with the code, which they can look up in the manual."""
        suffix = f"({self.code})"
        return self.text if self.text.rstrip(".").endswith(suffix) else f"{self.text} {suffix}"


class Notices:
    """Collects notices in a list, without duplicates."""

    def __init__(self, items: list[Notice] | None = None) -> None:
        self.items = [] if items is None else items

    def add(self, code: NoticeCode, text: str) -> None:
        self.append(Notice.of(code, text))

    def replace(self, code: NoticeCode, text: str) -> None:
        """Add a notice in place of any earlier one with this code."""
        self.items[:] = [notice for notice in self.items if notice.code != code]
        self.add(code, text)

    def append(self, notice: Notice) -> None:
        if notice not in self.items:
            self.items.append(notice)
