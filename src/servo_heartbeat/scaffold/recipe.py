"""What one toolchain adds to the oracle and to `setup`. All of it is bash."""

from msgspec import Struct


class Check(Struct, frozen=True):
    name: str
    command: str
    needs: str  # a command that succeeds where the tool is installed
    afterwards: tuple[str, ...] = ()
    is_test: bool = False


class Recipe(Struct, frozen=True):
    checks: tuple[Check, ...] = ()
    preamble: tuple[str, ...] = ()  # paragraphs that come before the checks
    setup: tuple[str, ...] = ()

    @property
    def has_tests(self) -> bool:
        return any(check.is_test for check in self.checks)


def no_tests_if(pattern: str) -> str:
    """For a runner that says so when it finds none."""
    return f"said '{pattern}' && stop \"no tests were found\""


def no_tests_unless(pattern: str) -> str:
    return f"said '{pattern}' || ((status)) || stop \"no tests were found\""
