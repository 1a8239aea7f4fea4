"""A real PgBouncer on a loopback port, in front of the tests' own PostgreSQL."""

import contextlib
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from fakes.postgres import PASSWORD
from rig.server import free_port


@contextlib.contextmanager
def pooled(server, url, mode):
    """The address of the database at `url`, through a pool in that mode."""
    import psycopg

    program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
    if not program:
        pytest.skip("PgBouncer is not installed (apt-get install pgbouncer)")
    port = free_port()
    through = url.replace(f":{server.port}/", f":{port}/")
    with tempfile.TemporaryDirectory(prefix="threadgate-pgbouncer-") as name:
        folder = Path(name)
        (folder / "users").write_text(f'"gateway" "{PASSWORD}"\n')
        (folder / "pool.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = trust\nauth_file = users\npool_mode = {mode}\n"
        )
        user = {}
        if os.geteuid() == 0:  # PgBouncer refuses to run as root
            shutil.chown(folder, "nobody")
            user = {"user": "nobody", "extra_groups": []}
        with (folder / "log").open("w") as log:
            process = subprocess.Popen([program, "pool.ini"], cwd=folder, stderr=log, **user)
        try:
            while True:
                assert process.poll() is None, (folder / "log").read_text()
                with contextlib.suppress(psycopg.OperationalError):
                    server.sql("SELECT 1", through)
                    break
                time.sleep(0.05)
            yield through
        finally:
            process.kill()
            process.wait()
