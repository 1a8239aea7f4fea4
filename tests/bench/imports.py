"""What each library costs at start, in the order in which a gateway on Telegram imports them."""

import gc
import time
from importlib import import_module
from pathlib import Path

STEPS = {
    "aiohttp, python-telegram-bot": ("aiohttp.web", "telegram"),
    "pydantic, typer, uvloop, filelock": ("pydantic.main", "typer", "uvloop", "filelock"),
    "threadgate": ("gateway.app.cli", "gateway.app.wiring", "channels.telegram.channel"),
    "pydantic-ai": ("pydantic_ai",),
    "openai, and pydantic-ai's model for it": ("gateway.models.sdks.openai", "genai_prices.data"),
}


def resident_mb():
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 2**20


if __name__ == "__main__":
    gc.disable()
    for name, modules in STEPS.items():
        began, size = time.process_time(), resident_mb()
        for module in modules:
            import_module(module)
        print(f"{name:40}{time.process_time() - began:6.2f} s{resident_mb() - size:6.0f} MB")
