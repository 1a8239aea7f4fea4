"""A real PostgreSQL server of the tests' own, on a loopback port and in a temporary folder."""

import contextlib
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from rig.server import free_port

PASSWORD = "correct-horse-battery"
MISSING = "PostgreSQL's server is not installed (apt-get install postgresql)"


def binaries() -> Path | None:
    if initdb := shutil.which("initdb"):
        return Path(initdb).resolve().parent
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return found[-1].parent if found else None


class Postgres:
    """`with Postgres() as server`. Only a `durable` one waits for its disk, as a real one does."""

    def __init__(self, *, durable=False, **settings):
        self._settings = {"max_connections": 200, "shared_buffers": "32MB", **settings}
        self._settings |= {"fsync": durable, "full_page_writes": durable, "autovacuum": durable}
        self._names = itertools.count(1)
        self._process = None
        # PostgreSQL refuses to run as root.
        self._user = {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="threadgate-postgres-"))
        if self._user:
            shutil.chown(self.folder, self._user["user"])
        self.port = free_port()
        options = ["--username=gateway", "--auth=trust", "--encoding=UTF8", "--no-locale"]
        subprocess.run(
            [binaries() / "initdb", "--no-sync", *options, "data"],
            cwd=self.folder,
            check=True,
            stdout=subprocess.DEVNULL,
            **self._user,
        )
        self.start()
        return self

    def __exit__(self, *_):
        self.stop(signal.SIGQUIT)
        shutil.rmtree(self.folder, ignore_errors=True)

    @property
    def pid(self):
        return self._process.pid

    def start(self):
        import psycopg

        settings = [f"--{name}={value}" for name, value in self._settings.items()]
        address = ["-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        with (self.folder / "log").open("a") as log:
            self._process = subprocess.Popen(
                [binaries() / "postgres", "-D", "data", *address, *settings],
                cwd=self.folder,
                stdout=log,
                stderr=log,
                **self._user,
            )
        while self._process.poll() is None:
            with contextlib.suppress(psycopg.OperationalError):
                self.sql("SELECT 1")
                return
            time.sleep(0.05)
        raise RuntimeError((self.folder / "log").read_text())

    def stop(self, how=signal.SIGINT):
        """By default as `pg_ctl stop` does. SIGQUIT is a crash."""
        process, self._process = self._process, None
        if process:
            process.send_signal(how)
            process.wait()

    def restart(self):
        self.stop()
        self.start()

    def url(self, name="postgres"):
        return f"postgresql://gateway:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def new_database(self):
        """The URL of an empty database."""
        name = f"test_{next(self._names)}"
        self.sql(f"CREATE DATABASE {name}")
        return self.url(name)

    def drop_database(self, url):
        self.sql(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def sql(self, statement, url=None):
        import psycopg

        with psycopg.connect(url or self.url(), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []
