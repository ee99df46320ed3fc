"""Any scanner that prints SARIF 2.1 on stdout."""

from collections.abc import Sequence

from servo_heartbeat.watchers.pack import Pack, Scan
from servo_heartbeat.watchers.sarif import read_sarif
from servo_heartbeat.watchers.shell import Shell


def command_pack(argv: Sequence[str]) -> Pack:
    def scan(shell: Shell, files: Sequence[str]) -> Scan:
        found = read_sarif(shell.run(argv), shell)
        return Scan(found.hits, set(files), found.failures)

    return Pack(
        program=None,
        domain="lint",
        guidance="Mend the cause that the scanner names, with the smallest change that keeps behaviour.",
        units=("*",),
        scan=scan,
        file_by_file=False,
    )
