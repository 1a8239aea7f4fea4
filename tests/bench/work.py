"""What real work costs: many calls, a very long run, photos, a full window and odd tables.

Each load gets a fresh `gateway run` with default settings, except that the long run
raises `steps_per_run`. `python -m bench.work LOAD` runs one of them.
"""

import asyncio
import contextlib
import io
import json
import random
import re
import sys
from pathlib import Path

from aiohttp import web
from PIL import Image

from rig import Stage
from rig.script import marker
from rig.server import Server

MB = 1e6


class Model(Server):
    """Gives the replies that it is handed, and keeps only the sizes of its requests."""

    most_repeats, violations = 0, ()

    def __init__(self):
        super().__init__()
        self.app = web.Application(client_max_size=256 << 20)
        self.app.router.add_post("/v1/chat/completions", self._complete)
        self.replies, self.on_request = [], lambda: None
        self.sent, self.uncached, self._last = [], [], b""

    def env(self):
        address = {"OPENAI_BASE_URL": f"{self.url}/v1", "OPENAI_API_KEY": "sk-bench"}
        return {"GATEWAY_MODEL": "openai/bench", **address}

    async def _complete(self, request):
        body = json.loads(await request.read())
        reply = "Notes."
        if body.get("tools"):  # the memory's calls offer none
            self.on_request()
            prompt = json.dumps([body["tools"], body["messages"]]).encode()
            self.sent.append(len(prompt))
            self.uncached.append(len(prompt) - _shared(self._last, prompt))
            self._last, reply = prompt, self.replies.pop(0)
        delta, finish = {"content": reply}, "stop"
        if isinstance(reply, list):
            calls = [
                {"index": index, "id": marker(), "type": "function", "function": function}
                for index, function in enumerate(reply)
            ]
            delta, finish = {"tool_calls": calls}, "tool_calls"
        choice = {"index": 0, "delta": {"role": "assistant", **delta}, "finish_reason": finish}
        chunk = {"id": "1", "object": "chat.completion.chunk", "created": 1, "model": "bench"}
        text = f"data: {json.dumps({**chunk, 'choices': [choice]})}\n\ndata: [DONE]\n\n"
        return web.Response(text=text, content_type="text/event-stream")


def _shared(a, b):
    """The length of the prefix that a provider's cache could serve."""
    low, high = 0, min(len(a), len(b))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if a[:middle] == b[:middle] else (low, middle - 1)
    return low


@contextlib.asynccontextmanager
async def gateway(toml="", platform="telegram"):
    stage = Stage("gateway run", platform, patience=900, start=False)
    stage.model = Model()
    async with stage:
        (stage.bot.home / "gateway.toml").write_text(toml)
        await stage.bot.start()
        await turn(stage.dm())  # the model's libraries load with the first
        yield stage


async def turn(talk, *steps, text="go", files=None):
    model, done = talk.stage.model, marker()
    model.replies, model.sent, model.uncached = [*steps, done], [], []
    await talk.say(text, files=files)
    await talk.sees(done)


def reads(stage, count, size):
    """Calls of `read_file`, each for a file of its own with `size` bytes."""
    for number in range(count):
        text = "".join(f"{marker()} {'word ' * 13}.\n" for _ in range(size // 80))
        (stage.bot.workspace / f"{number}.txt").write_text(text)
    arguments = (json.dumps({"path": f"{number}.txt"}) for number in range(count))
    return [{"name": "read_file", "arguments": one} for one in arguments]


def proc(stage, file, field):
    text = Path(f"/proc/{stage.bot.pid}/{file}").read_text()
    return int(re.search(rf"^{field}:\s*(\d+)", text, re.MULTILINE)[1])


def cpu_ms(stage, thread="*"):
    """The CPU time of the process's threads. The event loop's has the id of the process."""
    files = Path(f"/proc/{stage.bot.pid}/task").glob(f"{thread}/schedstat")
    return sum(int(file.read_text().split()[0]) for file in files) / 1e6


@contextlib.asynccontextmanager
async def stalls_of(stage):
    """The loop's CPU between two answers to a health check bounds its longest stall."""

    async def watch():
        last = cpu_ms(stage, stage.bot.pid)
        while await stage.bot.status("/healthz"):
            stalls.append(-last + (last := cpu_ms(stage, stage.bot.pid)))

    stalls, watching = [], asyncio.create_task(watch())
    yield stalls
    watching.cancel()


async def calls():
    for count in (10, 100):
        async with gateway() as stage:
            step = reads(stage, count, 25_000)
            before, cpu = proc(stage, "io", "wchar"), cpu_ms(stage)
            await turn(stage.dm(), step)
            written, cpu = proc(stage, "io", "wchar") - before, cpu_ms(stage) - cpu
        print(f"{count} reads of 25 kB in one step: {written / MB:.1f} MB written, {cpu:.0f} ms")


async def steps():
    for size in (80, 2000):
        async with gateway("[limits]\nsteps_per_run = 2000") as stage:
            at = []
            stage.model.on_request = lambda at=at: at.append(cpu_ms(stage))
            await turn(stage.dm(), *([one] for one in reads(stage, 1550, size)))
        early, late = ((at[step + 50] - at[step - 50]) / 100 for step in (150, 1500))
        print(f"Reads of {size} bytes: step 150 takes {early:.0f} ms, step 1,500 {late:.0f} ms")


def photo(seed):
    """12 megapixels and about 5 MB, with detail that survives scaling."""
    noise = random.Random(seed).randbytes
    coarse = Image.frombytes("RGB", (200, 150), noise(200 * 150 * 3)).resize((4000, 3000))
    grain = Image.frombytes("L", (4000, 3000), noise(4000 * 3000)).convert("RGB")
    Image.blend(coarse, grain, 0.15).save(saved := io.BytesIO(), "JPEG", quality=85)
    return saved.getvalue()


async def photos():
    data = await asyncio.to_thread(photo, 0)
    async with gateway() as stage:
        talk = stage.dm()
        for number in range(18):
            await turn(talk, files={f"{number}.jpg": data + bytes([number])})
        async with stalls_of(stage) as stalls:
            await turn(talk, text="thanks")
        print(
            f'"thanks" after 18 photos of {len(data) / MB:.1f} MB: '
            f"{stage.model.sent[-1] / MB:.1f} MB sent, the loop blocked for {max(stalls):.0f} ms, "
            f"{proc(stage, 'status', 'VmHWM') / 1024:.0f} MB of memory at the peak"
        )


async def window():
    for size in (4000, 10_000, 25_000):
        async with gateway() as stage:
            await turn(stage.dm(), *([one] for one in reads(stage, 150, size)))
            sent = sum(stage.model.sent)
        print(
            f"150 reads of {size // 1000} kB: {sum(stage.model.uncached) / sent:.1%} is outside "
            f"the cached prefix, and {150 * size / sent:.1%} is each result's first sending"
        )


def odd_tables(size):
    """Tables of `size` bytes that would be far larger with every row padded to the widest."""
    yield "a|" * (size // 8) + "\n" + "-|" * (size // 8) + "\n" + "|b\n" * (size // 6)
    yield f"|{'a' * (size // 2)}|b|\n|-|-|\n" + "|c|d|\n" * (size // 12)
    yield "|a|b|\n|-|-|\n" + "|" * (size // 2) + "\n" + "|*c|\n" * (size // 10)


async def tables():
    for platform in ("slack", "telegram", "discord"):
        async with gateway(platform=platform) as stage:
            for size in (11_000, 110_000):
                costs = []
                async with stalls_of(stage) as stalls:
                    for table in odd_tables(size):
                        arguments = json.dumps({"title": "Odd", "plan": table})
                        stage.model.replies = [[{"name": "submit_plan", "arguments": arguments}]]
                        talk, before = stage.thread(), cpu_ms(stage)
                        await talk.say("go")
                        await talk.button("Approve")
                        costs.append(cpu_ms(stage) - before)
                print(
                    f"A plan of {size // 1000} kB with an odd table on {platform}: "
                    f"at most {max(costs):.0f} ms, the loop blocked for {max(stalls):.0f} ms"
                )


if __name__ == "__main__":
    loads = {load.__name__: load for load in (calls, steps, photos, window, tables)}
    for name in sys.argv[1:] or loads:
        asyncio.run(loads[name]())
