import pytest

from gateway.tools.grants import Grant, for_command, pattern_for


def matches(pattern, command):
    return Grant("pattern", pattern) in for_command(command, sandboxed=True)


@pytest.mark.parametrize(
    ("command", "pattern"),
    [
        ("pytest", "pytest *"),
        (" pytest  -xq tests/a.py::b -k 'c and d' --tb=short", "pytest *"),
        ("git status --short", "git status *"),
        ("git log --oneline -5", "git log *"),
        ("ls -la src/*.py", "ls *"),
        ("go test ./...", "go test *"),
    ],
)
def test_a_plain_command_gets_a_pattern_only_in_a_sandbox(command, pattern):
    assert pattern_for(command, sandboxed=True) == pattern
    assert matches(pattern, command)
    assert pattern_for(command, sandboxed=False) is None


@pytest.mark.parametrize(
    "command",
    [
        *("", " ", "rm -r build", "mv a b", "git push", "git clean -fd", "git", "unknown a"),
        *("sh a.sh", "python a.py", "env ls", "sudo ls", "xargs ls", "find . -delete", "make a"),
        *("A=1 pytest", "./pytest", "/bin/ls", "'ls' a", "l''s", "'git status'", "pytest2"),
        *("git -c a=b status", "git diff --output=a", "git diff '--out'put a", "git diff *"),
        *("pytest --basetemp=src", "pytest -qp plugin", "pytest @args", "pytest --base*"),
        *("rg --pre sh a", "go test -exec sh", "go test --exec=sh", "ls 'open"),
        *(f"ls a{mark}b" for mark in [*";&|<>`$\\(){}!#~\n\r\t\0\u2028\u202e", "&&", "$(", "';'"]),
        "ls\n",
    ],
)
def test_anything_else_is_letter_for_letter_and_matches_no_pattern(command):
    assert pattern_for(command, sandboxed=True) is None
    patterns = ["ls *", "pytest *", "git status *", "git diff *", "rg *", "go test *", "rm *", "*"]
    assert not any(matches(pattern, command) for pattern in patterns)


def test_a_pattern_covers_only_its_own_program():
    assert not matches("git status *", "git diff")
    assert not matches("ls *", "cat a")
