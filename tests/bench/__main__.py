"""python -m bench [PART ...], where a part is a platform or a module of this folder.

Each module runs as a program of its own, so that no load warms or swells the process for the next.
docs/performance.md has the figures.
"""

import asyncio
import pkgutil
import subprocess
import sys
from pathlib import Path

from rig import bench

PLATFORMS = ("telegram", "slack", "discord")
MODULES = [one.name for one in pkgutil.iter_modules([str(Path(__file__).parent)])]
PARTS = [*PLATFORMS, *(name for name in MODULES if name != "__main__")]
ONLY_BY_NAME = ("cluster",)  # it needs PostgreSQL


async def against_the_floor(platform):
    commands = ["gateway run", "python -m rig.floor"]
    print(bench.table(await bench.bench(commands, platform, bench.Sizes(), {})))


if unknown := [part for part in sys.argv[1:] if part not in PARTS]:
    sys.exit(f"There is no benchmark called {unknown[0]}. Choose from: {', '.join(PARTS)}.")
for part in sys.argv[1:] or [part for part in PARTS if part not in ONLY_BY_NAME]:
    print(f"\n{part}", flush=True)
    if part in PLATFORMS:
        asyncio.run(against_the_floor(part))
    else:
        subprocess.run([sys.executable, "-m", f"bench.{part}"], check=True)
