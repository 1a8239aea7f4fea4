import pytest

from gateway.team.setup.dependencies import digest

FILES = {
    "scripts/setup.sh": '# See README.md\nsh "$ROOT/scripts/more.sh"\ncd web && cat pins.cfg',
    "scripts/more.sh": "pip install -r lists/base.txt; cat pins/*.list",
    "lists/base.txt": "left",
    "pins/a.list": "right",
    "web/pins.cfg": "up",
    "Makefile": "deps:\n\tcat versions.mk",
    "versions.mk": "down",
    "pyproject.toml": 'readme = "README.md"',
    "packages/a/package.json": "{}",
    "requirements/dev.txt": "",
    "requirements-test.txt": "",
    "Cargo.lock": "",
    "README.md": "",
    "src/app.py": "",
    "docs/requirements/deep/page.md": "",
}
ALWAYS = {"pyproject.toml", "packages/a/package.json", "Cargo.lock"}
ALWAYS |= {"requirements/dev.txt", "requirements-test.txt"}


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("pip install -e . -r pyproject.toml", ""),
        ("make deps", "Makefile versions.mk"),
        (
            "./scripts/setup.sh",
            "scripts/setup.sh scripts/more.sh lists/base.txt pins/a.list web/pins.cfg",
        ),
    ],
)
async def test_only_manifests_and_what_the_command_names_refresh_the_cache(command, named):
    async def read(path):
        return FILES[path]

    before = await digest(command, FILES, read)
    refreshing = {p for p in FILES if await digest(command, FILES | {p: "new"}, read) != before}
    assert refreshing == ALWAYS | set(named.split())
