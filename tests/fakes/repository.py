"""A bare repository, with a colleague who commits to it."""

import os
import subprocess
from pathlib import Path

_ENV = {
    "PATH": os.environ["PATH"],
    "GIT_CONFIG_NOSYSTEM": "1",
    **{f"GIT_{who}_NAME": "Ana" for who in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{who}_EMAIL": "ana@example.test" for who in ("AUTHOR", "COMMITTER")},
}


def git(folder, *args):
    done = subprocess.run(["git", *args], cwd=folder, env=_ENV, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


class Upstream:
    def __init__(self, folder):
        self.path, self._clone = folder / "app.git", folder / "clone"
        self._addresses = {}
        git(folder, "init", "--quiet", "--bare", "--initial-branch=main", "app.git")
        git(folder, "init", "--quiet", "clone")

    def __call__(self, *args):
        return git(self.path, *args)

    def commit(self, files, branch="main", links=()):
        """As a colleague would, from a clone. A `Path` is a symlink; `links` are submodules."""
        if self("for-each-ref", f"refs/heads/{branch}"):
            git(self._clone, "fetch", "--quiet", self.path, branch)
            git(self._clone, "reset", "--quiet", "--hard", "FETCH_HEAD")
        for name, text in files.items():
            (self._clone / name).parent.mkdir(parents=True, exist_ok=True)
            make = Path.symlink_to if isinstance(text, Path) else Path.write_text
            make(self._clone / name, text)
        git(self._clone, "add", "--force", ".")
        for path, commit in links:
            git(self._clone, "update-index", "--add", "--cacheinfo", f"160000,{commit},{path}")
        git(self._clone, "commit", "--quiet", "--message", "A colleague's change")
        git(self._clone, "push", "--quiet", self.path, f"HEAD:refs/heads/{branch}")

    def link(self, path, other, url, branch="main"):
        """Pin the main branch of `other` as a submodule."""
        self._addresses[path] = url
        listed = (f'[submodule "{p}"]\npath = {p}\nurl = {u}\n' for p, u in self._addresses.items())
        self.commit({".gitmodules": "".join(listed)}, branch, [(path, other("rev-parse", "main"))])

    @property
    def published(self):
        return self("for-each-ref", "--format=%(refname:short)", "refs/heads/threadgate").split()
