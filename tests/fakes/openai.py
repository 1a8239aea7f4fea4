"""OpenAI's two streamed formats, for answers that the rig's model cannot be scripted to give."""

import json

from fakes.provider import Provider
from gateway.models.options import ModelOptions
from rig.model import _history_error


class ChatCompletions(Provider):
    model_id = "openai/gpt-6.2-sol"
    too_long = "This model's maximum context length is 8192 tokens."

    def env(self):
        return {"OPENAI_BASE_URL": f"{self.url}/v1", "OPENAI_API_KEY": self.key}

    def fault_in(self, body):
        return _history_error(body["messages"]) if "messages" in body else None

    @staticmethod
    def reply(*pieces, calls=(), thought=None, finish="stop"):
        """A call's arguments may be a string, which is sent as it is."""
        deltas = [{"reasoning_content": thought}] if thought else []
        deltas += [{"content": piece} for piece in pieces]
        for index, (name, args) in enumerate(calls):
            text = args if isinstance(args, str) else json.dumps(args)
            first = {"id": f"call_{index}", "type": "function", "function": {"name": name}}
            deltas.append({"tool_calls": [{"index": index, **first}]})
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": text}}]})
        head = {"id": "c1", "object": "chat.completion.chunk", "created": 1, "model": "openai/m"}
        events = [{**head, "choices": [{"index": 0, "delta": delta}]} for delta in [*deltas, {}]]
        reasons = {"length": "length", "filtered": "content_filter"}
        reason = reasons.get(finish, "tool_calls" if calls else "stop")
        events[-1]["choices"][0]["finish_reason"] = reason
        events[-1]["usage"] = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
        return events


class OpenRouter(ChatCompletions):
    model_id = "openrouter/anthropic/claude-sonnet-5.5"

    def env(self):
        return {"OPENROUTER_BASE_URL": f"{self.url}/v1", "OPENROUTER_API_KEY": self.key}


class Responses(ChatCompletions):
    options = ModelOptions(api="responses")
    too_long = "Your input exceeds the context window of this model."

    def fault_in(self, body):
        calls, results = (
            [item["call_id"] for item in body["input"] if item.get("type") == kind]
            for kind in ("function_call", "function_call_output")
        )
        return None if calls == results else "No tool output found for function call."

    @staticmethod
    def reply(*pieces, calls=(), thought=None, finish="stop"):
        head = {"id": "resp_1", "object": "response", "created_at": 1, "model": "gpt-6.2-sol"}
        events = [{"type": "response.created", "response": {**head, "output": []}}]
        output = []

        def item(done, empty, deltas):
            at = {"output_index": len(output)}
            events.append({"type": "response.output_item.added", **at, "item": {**done, **empty}})
            events.extend({**delta, **at, "item_id": done["id"]} for delta in deltas)
            events.append({"type": "response.output_item.done", **at, "item": done})
            output.append(done)

        if thought:
            done = {"type": "reasoning", "id": "rs_1", "summary": []}
            item({**done, "encrypted_content": "c2lnbmVk"}, {}, [])
        if pieces:
            content = [{"type": "output_text", "text": "".join(pieces), "annotations": []}]
            delta = {"type": "response.output_text.delta", "content_index": 0, "logprobs": []}
            done = {"type": "message", "id": "msg_1", "role": "assistant", "content": content}
            item(done, {"content": []}, [{**delta, "delta": piece} for piece in pieces])
        for index, (name, args) in enumerate(calls):
            done = {"type": "function_call", "id": f"fc_{index}", "call_id": f"call_{index}"}
            delta = {"type": "response.function_call_arguments.delta", "delta": json.dumps(args)}
            item({**done, "name": name, "arguments": delta["delta"]}, {"arguments": ""}, [delta])
        usage = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}
        end = {**head, "output": output, "usage": usage, "status": "completed"}
        if finish != "stop":
            reason = {"length": "max_output_tokens", "filtered": "content_filter"}[finish]
            end |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
        return [*events, {"type": f"response.{end['status']}", "response": end}]


class Azure(Responses):
    model_id = "azure/gpt-6.2-sol"
    options = None

    def env(self):
        return {"AZURE_OPENAI_ENDPOINT": f"{self.url}/", "AZURE_OPENAI_API_KEY": self.key}
