"""A scripted model, and a controller around it."""

import asyncio
import json
from dataclasses import dataclass

from pydantic_ai.messages import TextPart, ToolReturnPart, UserPromptPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from gateway import Agent, AgentController, Mode, Storage, Subagent
from gateway.controller.core.extension import Extension
from gateway.controller.records import Input
from gateway.controller.transitions import inputs


def call(tool, /, **args):
    """A step with one call. Add steps to make their calls together."""
    return [(tool, args)]


class Hold:
    """A step that streams a word and then waits to be released."""

    def __init__(self, then="held"):
        self.reached, self.released, self.then = asyncio.Event(), asyncio.Event(), then
        self.cancelled = False

    async def wait(self):
        self.reached.set()
        try:
            await self.released.wait()
        except asyncio.CancelledError:
            self.cancelled = True
            raise


@dataclass
class Request:
    messages: list
    instructions: str
    tools: dict

    def _parts(self, kind):
        return [p.content for m in self.messages for p in m.parts if isinstance(p, kind)]

    @property
    def prompts(self):
        return self._parts(UserPromptPart)

    @property
    def replies(self):
        return self._parts(TextPart)

    @property
    def results(self):
        return self._parts(ToolReturnPart)


class Script:
    """Answers each request with its next step: text, calls, a `Hold` or an exception; then "ok"."""

    def __init__(self, *steps, name="main"):
        self.steps, self.requests = list(steps), []
        self.model = FunctionModel(stream_function=self._stream, model_name=name)

    def will(self, *steps):
        self.steps += steps

    @property
    def last(self):
        return self.requests[-1]

    async def _stream(self, messages, info):
        tools = {tool.name: tool for tool in info.function_tools}
        self.requests.append(Request(list(messages), info.instructions or "", tools))
        step = self.steps.pop(0) if self.steps else "ok"
        if isinstance(step, Hold):
            yield "so far "
            await step.wait()
            step = step.then
        if isinstance(step, Exception):
            raise step
        if isinstance(step, str):
            for word in step.splitlines(keepends=True):
                yield word
        else:
            for index, (name, args) in enumerate(step):
                yield {index: DeltaToolCall(name, json.dumps(args), tool_call_id=f"same{index}")}


class Models:
    """A model gateway: `test/p/NAME` is the script of that name."""

    id = "test"

    def __init__(self):
        self.scripts, self.fetches = {}, 0

    def __getitem__(self, name):
        return self.scripts.setdefault(name, Script(name=name))

    async def list_models(self):
        self.fetches += 1
        return ["p/a", "p/b", "p/c"]

    def auth_status(self, model_id):
        return {"has_auth": True, "api_key_env_var": "TEST_KEY"}

    def resolve(self, model_id):
        return self[model_id.rpartition("/")[2]].model


class Heard(list):
    def __init__(self, session):
        self.stop = session.subscribe(self.append)

    def of(self, *types):
        return [event for event in self if event.type in types]

    @property
    def types(self):
        return [event.type for event in self]

    @property
    def turns(self):
        """The reason of each turn, having checked that starts and ends come in pairs."""
        events = self.of("agent_start", "agent_end")
        assert [e.type for e in events] == ["agent_start", "agent_end"] * (len(events) // 2)
        assert [e.run_id for e in events[::2]] == [e.run_id for e in events[1::2]]
        return [event.reason for event in events[1::2]]


class Attached(Extension):
    """Passed as `channels`, to take part in runs as the chat layer does."""

    def __init__(self):
        self.lines, self.usages, self.waiting = [], [], []

    def attach(self, controller, engine):
        self._sessions = engine.sessions
        engine.extend(self)

    async def situation(self, lease):
        return self.lines

    async def waits_for_slot(self, core):
        self.waiting.append(core.resource_id)

    def on_usage(self, change, model_id, usage):
        self.usages.append(usage)

    def change(self, session):
        return self._sessions.core_of(session).change()

    async def send(self, session, text, **terms):
        async with self.change(session) as change:
            inputs.enqueue(change, Input(id=text, content=text, **terms))

    async def interject(self, session, text, **how):
        async with self.change(session) as change:
            return self.interject_in(change, text, **how)

    def interject_in(self, change, text, **how):
        return inputs.interject(change, Input(id=text, content=text), **how)


def subagent(id="scout", **fields):
    given = {"name": id.title(), "description": f"The {id}.", "instructions": f"Be a {id}."}
    return Subagent(id=id, **given | fields)


class Bench:
    """`look` runs at once, `deploy` asks, and `work` runs at once and waits for `hold`."""

    def __init__(self, address=None):
        self.address, self.models, self.ran, self.hold = address, Models(), [], Hold()
        self.model, self.controllers = self.models["main"], []

        def look(at: str = "it") -> str:
            """Look at something."""
            self.ran.append(f"look {at}")
            return f"saw {at}"

        def deploy(to: str = "prod") -> str:
            """Deploy."""
            self.ran.append(f"deploy {to}")
            return f"deployed to {to}"

        async def work() -> str:
            """Take a while."""
            self.ran.append("work")
            await self.hold.wait()
            return "worked"

        self.look, self.deploy, self.work = look, deploy, work

    def agent(self, **fields):
        tools = [self.look, self.deploy, self.work]
        return Agent(**{"id": "dev", "model": "test/p/main", "tools": tools} | fields)

    def make(self, **settings):
        defaults = {
            "id": "coder",
            "agent": self.agent(),
            "modes": [Mode(id="build")],
            "gateways": [self.models],
            "storage": Storage(self.address),
            "tool_category_resolver": {"look": "read", "work": "edit", "deploy": "execute"}.get,
        }
        self.controllers.append(controller := AgentController(**defaults | settings))
        return controller

    async def start(self, **settings):
        """A session of a new controller; `heard` has its events."""
        self.settings, self.controller = settings, self.make(**settings)
        await self.controller.init()
        self.session = await self.controller.create_session()
        self.heard = Heard(self.session)
        return self.session

    async def restart(self, **settings):
        await self.controller.aclose()
        return await self.start(**self.settings | settings)

    async def park(self, *steps):
        """Send a message whose run waits for people; returns the ids of what waits."""
        self.model.will(*steps)
        assert (await self.session.send_message("go")).status == "suspended"
        return [waiting.tool_call_id for waiting in self.session.pending]

    async def stream(self, content="first"):
        """Send a message and return its task once the reply is streaming."""
        self.model.will(self.hold)
        sending = asyncio.create_task(self.session.send_message(content))
        await self.hold.reached.wait()
        return sending

    async def answer(self, call_id, decision="approve", **more):
        stored = await self.session.respond_to_tool_approval(call_id, decision=decision, **more)
        await self.session.wait_idle()
        return stored

    async def reply(self, call_id, data):
        stored = await self.session.respond_to_tool_suspension(call_id, resume_data=data)
        await self.session.wait_idle()
        return stored

    async def said(self):
        return [m.text for m in await self.session.thread.messages() if m.role == "user"]

    async def results(self):
        return [r for m in await self.session.thread.messages() for r in m.tool_results]

    async def aclose(self):
        self.hold.released.set()
        for controller in self.controllers:
            await controller.aclose()


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.002)
