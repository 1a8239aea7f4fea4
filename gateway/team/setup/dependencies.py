"""Which of a repository's files decide what its set-up installs."""

import asyncio
import hashlib
import json
import posixpath
import re
from collections.abc import Awaitable, Callable, Mapping
from fnmatch import translate

# What package managers read without being told to, in whichever folder it stands.
_MANIFESTS = """
    pyproject.toml setup.py setup.cfg tox.ini Pipfile *requirements*.txt *requirements*.in
    *constraints*.txt requirements/* environment.y*ml pylock*.toml uv.toml pip.conf hatch.toml
    package.json package-lock.json npm-shrinkwrap.json pnpm-*.yaml bun.lockb bunfig.toml deno.json*
    .npmrc .yarnrc* patches/*.patch Cargo.toml .cargo/config* rust-toolchain* go.mod go.sum go.work*
    Gemfile *.gemspec composer.json pom.xml *.gradle *.gradle.kts gradle*.properties *.versions.toml
    *.csproj *.fsproj Directory.*.props packages.lock.json global.json mix.exs pubspec.yaml
    Package.swift Package.resolved *.cabal stack.yaml conanfile.* vcpkg.json *.lock *.lockfile
    .python-version .nvmrc .node-version .ruby-version .tool-versions mise.toml *.whl *.tgz
"""
_ANY_MANIFEST = "|".join(translate(name).replace(".*", "[^/]*") for name in _MANIFESTS.split())
_IS_MANIFEST = re.compile(f"(?:.*/)?(?:{_ANY_MANIFEST})").match
_TASK_FILES = {
    "make": ("GNUmakefile", "Makefile", "makefile"),
    "just": ("justfile", "Justfile"),
    "task": ("Taskfile.yml", "Taskfile.yaml"),
    "nox": ("noxfile.py",),
}
_WORD = re.compile(r"[\w.@+*/-]+")
_COMMENT_OR_VARIABLE = re.compile(r"^[ \t]*#.*|\$\w+", re.MULTILINE)
_MAX_SCRIPTS = 30  # that are read at each depth, since a wildcard may name thousands
_MAX_DEPTH = 2  # the command names a script, which names another, which names a list


async def digest(
    command: str, files: Mapping[str, str], read: Callable[[str], Awaitable[str]]
) -> str:
    """A value that changes when a file changes on which `command` depends.

    Those are the package managers' own files, the files that the command names, and the files
    that these name in turn. `files` maps each path to the id of its content.
    """
    found = named = _named_in(command, "", files)
    for _ in range(_MAX_DEPTH):
        # A manifest names the README and the sources, on which no dependency rests.
        scripts = sorted(path for path in named if path.endswith(".txt") or not _IS_MANIFEST(path))
        texts = {path: await read(path) for path in scripts[:_MAX_SCRIPTS]}
        mentions = (_named_in(text, posixpath.dirname(path), files) for path, text in texts.items())
        named = set().union(*mentions) - found
        found = found | named
    found = found | await asyncio.to_thread(lambda: set(filter(_IS_MANIFEST, files)))
    inputs = {path: files[path] for path in found}
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:16]


def _named_in(text: str, folder: str, files: Mapping[str, str]) -> set[str]:
    """The files that `text` names, from the root, from `folder` or from a folder that it enters."""
    text = _COMMENT_OR_VARIABLE.sub(" ", text)
    words = set(_WORD.findall(text))
    words.update(*(names for program, names in _TASK_FILES.items() if program in words))
    starts = {"", folder, *re.findall(r"(?:\bcd|-C)\s+([\w./-]+)", text)}
    # A leading slash is what remains of `$ROOT/file`.
    paths = {
        posixpath.normpath(f"{start}/{word}".lstrip("/")) for start in starts for word in words
    }
    globs = [translate(path) for path in paths if re.search(r"\w.*/.*\*.*\.\w", path)]
    matched = filter(re.compile("|".join(globs)).match, files) if globs else ()
    return {*(paths & files.keys()), *matched}
