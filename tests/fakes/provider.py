"""A model provider that plays back prepared answers, whatever its wire format."""

import asyncio
import json
from collections import deque
from dataclasses import dataclass

from aiohttp import web

from rig.server import Server, hang_up

HANG_UP = object()
STALL = object()


@dataclass
class Refusal:
    status: int
    message: str
    retry_after: int | None = None


class Provider(Server):
    """Each request takes the next of `answers`: a list of events, a JSON body or a `Refusal`.

    Among the events, a number is a pause in seconds, an `asyncio.Event` is waited for, and bytes
    are sent as they are.
    """

    key = "key-of-the-fake-provider"
    options = None  # what must be set for the model to be reached here
    stream_type = "text/event-stream"

    def __init__(self):
        super().__init__()
        self.answers = deque()
        self.bodies = []
        self.paths = []
        self.headers = []
        self.app.router.add_post("/{path:.*}", self._answer)

    def will(self, *answers):
        self.answers.extend(answers)

    def fault_in(self, body):
        """Why the real service would refuse `body`, if it would."""

    def error_body(self, refusal):
        return {"error": {"message": refusal.message, "code": refusal.status}}

    def encode(self, event):
        name = f"event: {event['type']}\n" if "type" in event else ""
        return f"{name}data: {json.dumps(event)}\n\n".encode()

    async def _answer(self, request):
        is_json = request.content_type == "application/json"
        body = await request.json() if is_json else dict(await request.post())
        self.bodies.append(body)
        self.paths.append(request.path)
        self.headers.append(request.headers)
        fault = self.fault_in(body)
        answer = Refusal(400, fault) if fault else self.answers.popleft()
        if isinstance(answer, Refusal):
            headers = {"Retry-After": str(answer.retry_after)} if answer.retry_after else {}
            return web.json_response(self.error_body(answer), status=answer.status, headers=headers)
        if isinstance(answer, dict):
            return web.json_response(answer)
        response = web.StreamResponse(headers={"Content-Type": self.stream_type})
        await response.prepare(request)
        for event in answer:
            if event is HANG_UP:
                hang_up(request)
                break
            if event is STALL:
                await asyncio.Event().wait()
            if isinstance(event, float):
                await asyncio.sleep(event)
            elif isinstance(event, asyncio.Event):
                await event.wait()
            else:
                await response.write(event if isinstance(event, bytes) else self.encode(event))
        return response
