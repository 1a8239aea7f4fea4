"""Finds what of the host a command needs to run programs: the system, toolchains, certificates.

A toolchain often lies in the home folder, beside credentials. So only the parts that are named
here are shown, never the whole folder that it was installed in.
"""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

SYSTEM = tuple(map(Path, ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store")))
# Patterns in /etc. None of them is a usual place for a credential.
_SETTINGS = (
    "alternatives ld.so.cache ld.so.conf* ld-musl-* localtime timezone passwd group hosts "
    "nsswitch.conf resolv.conf os-release debian_version protocols services mime.types fonts "
    "chromium chromium.d java java-* maven/m2.conf maven/logging perl php python3* crypto-policies "
    "ssl/certs ssl/cert.pem ssl/openssl.cnf ca-certificates pki/tls/certs pki/tls/cert.pem "
    "pki/tls/openssl.cnf pki/ca-trust"
)
# What a toolchain keeps beside the folder that is on PATH, by that folder's name.
_BESIDE = {
    "bin": "lib lib64 libexec include share pyvenv.cfg",
    "shims": "bin libexec plugins versions version installs pyenv.d rbenv.d nodenv.d",
}
# Further parts, by a file that marks the kind: Go, a JDK, Maven, conda and Homebrew.
_MARKED = {
    "pkg/tool": "pkg src VERSION go.env",
    "jmods": "jmods conf release",
    "bin/m2.conf": "boot conf/logging",
    "conda-meta": "ssl x86_64-conda-linux-gnu aarch64-conda-linux-gnu",
    "Cellar": "Cellar opt",
}
_SYSTEM_BUNDLES = (
    *("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"),
    *("/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"),
)
# Pip, Node and others carry a bundle of their own, which lacks what the operator has added.
_CERTIFICATES = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT"),
    *("NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO"),
)
_CHOICES = (
    *("PYENV_ROOT", "PYENV_VERSION", "RBENV_ROOT", "RBENV_VERSION", "NODENV_ROOT", "JAVA_HOME"),
    *("ASDF_DATA_DIR", "GOROOT", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN"),
)
USUAL_PROGRAMS = (
    *("git", "make", "gcc", "python3", "pip", "uv", "poetry", "node", "npm", "pnpm", "yarn"),
    *("cargo", "go", "java", "mvn", "gradle", "ruby", "php", "dotnet", "curl", "rg", "jq"),
)


@dataclass(frozen=True)
class Toolchains:
    """What a command is given of the host."""

    paths: tuple[Path, ...]
    variables: Mapping[str, str]  # PATH among them
    left_out: tuple[str, ...]  # the folders on the gateway's PATH that a command does not get

    @cached_property
    def programs(self) -> list[str]:
        """Which of the usual programs a command finds."""
        return [name for name in USUAL_PROGRAMS if shutil.which(name, path=self.variables["PATH"])]


def find_toolchains() -> Toolchains:
    """The toolchains of this process's environment. The first call blocks for a moment."""
    names = ("PATH", "HOME", "SSL_CERT_DIR", *_CERTIFICATES, *_CHOICES)
    return _find(tuple((name, os.environ[name]) for name in names if os.environ.get(name)))


@lru_cache(maxsize=4)
def _find(environment: tuple[tuple[str, str], ...]) -> Toolchains:
    variables, home = dict(environment), Path(os.path.realpath(os.path.expanduser("~")))
    variables.pop("HOME", None)
    entries = dict.fromkeys(filter(None, variables.get("PATH", os.defpath).split(os.pathsep)))
    # A relative entry would lead into the workspace, and these would show far more than programs.
    too_wide = {home, *home.parents, Path("/tmp"), home / ".local", home / ".config"}
    kept = [one for one in entries if os.path.isabs(one) and Path(one).resolve() not in too_wide]
    variables["PATH"] = os.pathsep.join(kept)
    paths = [*SYSTEM, *(path for name in _SETTINGS.split() for path in Path("/etc").glob(name))]
    for folder in map(Path, map(os.path.normpath, kept)):
        paths += _installation(folder, home)
        for target in _link_targets(folder):
            paths += _installation(target.parent, home) if target.parent.name == "bin" else [target]
    if shutil.which("rustup", path=variables["PATH"]):
        paths.append(Path(variables.setdefault("RUSTUP_HOME", str(home / ".rustup"))))
    if bundle := variables.get("SSL_CERT_FILE") or next(
        filter(os.path.exists, _SYSTEM_BUNDLES), ""
    ):
        variables = dict.fromkeys(_CERTIFICATES, bundle) | variables
    paths += [Path(variables.get(name, "")) for name in ("SSL_CERT_DIR", *_CERTIFICATES)]
    found = {path for path in paths if path.is_absolute() and os.path.exists(path)}
    found -= {path for path in found if path.resolve() in too_wide}
    outermost = sorted(path for path in found if not found & set(path.parents))
    return Toolchains(tuple(outermost), variables, tuple(one for one in entries if one not in kept))


def _installation(programs: Path, home: Path) -> list[Path]:
    """A folder of programs, and what they need from the folder around it."""
    prefix, parts = programs.parent, _BESIDE.get(programs.name, "").split()
    if _is_system(programs):
        return []
    if prefix.resolve() in (home, home / ".local"):  # `share` holds keyrings and logins here
        return [programs, prefix / "lib"]
    for marker, further in _MARKED.items():
        parts += further.split() if os.path.exists(prefix / marker) else ()
    return [programs, *(prefix / part for part in parts)]


def _link_targets(folder: Path) -> Iterator[Path]:
    """The programs outside the system that the links in `folder` lead to, at every step."""
    with suppress(OSError):
        for entry in os.scandir(folder):
            path = entry.path
            if entry.is_symlink() and os.path.isfile(path) and os.access(path, os.X_OK):
                while os.path.islink(path):
                    parent = os.path.realpath(os.path.dirname(path))
                    path = os.path.normpath(os.path.join(parent, os.readlink(path)))
                    if not path.startswith(("/usr/", "/etc/alternatives/")):
                        yield Path(path)


def _is_system(path: Path) -> bool:
    return any(map(path.is_relative_to, SYSTEM))
