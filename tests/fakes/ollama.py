"""Ollama's own chat API."""

import json

from aiohttp import web

from fakes.provider import Provider


class Ollama(Provider):
    model_id = "ollama/qwen3"
    stream_type = "application/x-ndjson"
    too_long = "the input length exceeds the context length"
    longest_window = 262_144
    parameters = ""  # from the Modelfile
    capabilities = ("completion", "tools", "vision", "thinking")

    def env(self):
        return {"OLLAMA_BASE_URL": f"{self.url}/v1"}

    def error_body(self, refusal):
        return {"error": refusal.message}

    def encode(self, event):
        return f"{json.dumps(event)}\n".encode()

    def fault_in(self, body):
        calls = (call for one in body["messages"] for call in one.get("tool_calls", ()))
        if not all(isinstance(call["function"]["arguments"], dict) for call in calls):
            return "cannot unmarshal string into tool_calls.function.arguments"
        return None

    async def _answer(self, request):
        if request.path != "/api/show":
            return await super()._answer(request)
        facts = {"general.architecture": "qwen3", "qwen3.context_length": self.longest_window}
        card = {"parameters": self.parameters, "capabilities": self.capabilities}
        return web.json_response({"model_info": facts, **card})

    @staticmethod
    def reply(*pieces, calls=(), thought=None, finish="stop"):
        messages = [{"thinking": thought}] if thought else []
        messages += [{"content": piece} for piece in pieces]
        for index, (name, args) in enumerate(calls):
            function = {"index": index, "name": name, "arguments": args}
            messages.append({"tool_calls": [{"id": f"call_{index}", "function": function}]})
        events = [
            {"model": "qwen3", "message": {"role": "assistant", "content": "", **message}}
            for message in [*messages, {}]
        ]
        counts = {"prompt_eval_count": 100, "eval_count": 20}
        events[-1] |= {"done": True, "done_reason": finish, **counts}
        return events
