"""Odd and damaged reports. Those of the real runners are read in tests/scaffold."""

import pytest

from servo_heartbeat.oracle.reports import read_reports


def read(folder, name, text):
    (folder / name).write_text(text)
    return read_reports(folder, folder / "project")


@pytest.mark.parametrize("name", ["a.xml", "jest.json", "unittest.log", "go-test.log", "cargo-test.log"])
@pytest.mark.parametrize("text", ["", "<testsuites><testcase name='a'/>", '{"testResults": [{}]}'])
def test_a_damaged_report_holds_no_tests(tmp_path, name, text):
    assert read(tmp_path, name, text) == {}


def test_a_name_keeps_no_address_and_no_checkout(tmp_path):
    report = f'<testsuite><testcase name="a[{tmp_path}/project/b-0x7f3a9c10]"/></testsuite>'
    assert read(tmp_path, "a.xml", report) == {"a[b-]": "passed"}


def test_of_two_results_for_one_test_the_worse_counts(tmp_path):
    report = '<testsuite><testcase name="a"><error/></testcase><testcase name="a"/></testsuite>'
    assert read(tmp_path, "a.xml", report) == {"a": "failed"}


def test_a_link_is_not_read(tmp_path):
    (tmp_path / "a.xml").symlink_to("elsewhere")
    assert read(tmp_path, "elsewhere", '<testcase name="a"/>') == {}


def test_unittest_before_python_3_11_gives_the_same_names(tmp_path):
    log = "test_a (m.C) ... ok\ntest_b (m.C.test_b) ... ok\n\nRan 2 tests in 0.001s\n"
    assert read(tmp_path, "unittest.log", log) == {"m.C::test_a": "passed", "m.C::test_b": "passed"}


def test_a_go_test_that_never_ends_has_failed_and_packages_are_told_apart(tmp_path):
    log = "=== RUN   TestA\n--- PASS: TestA (0.00s)\nok  \tm/a\t0.1s\n=== RUN   TestA\nok  \tm/b\t0.1s\n"
    assert read(tmp_path, "go-test.log", log) == {"m/a::TestA": "passed", "m/b::TestA": "failed"}
