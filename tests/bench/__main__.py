"""python -m bench [telegram|slack|discord|growth|imports ...]: see docs/performance.md."""

import asyncio
import subprocess
import sys

from bench import growth, imports
from rig import bench

PARTS = ("telegram", "slack", "discord", "growth", "imports")


async def against_the_floor(platform):
    commands = ["gateway run", "python -m rig.floor"]
    print(bench.table(await bench.bench(commands, platform, bench.Sizes(), {})))


for part in sys.argv[1:] or PARTS:
    if part not in PARTS:
        sys.exit(__doc__)
    print(f"\n{part}", flush=True)
    if part == "imports":
        subprocess.run([sys.executable, imports.__file__], check=True)
    else:
        asyncio.run(growth.compare() if part == "growth" else against_the_floor(part))
