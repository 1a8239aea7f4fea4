"""Anthropic's Messages API, streamed, with its rules for a history."""

import json
import re

from fakes.provider import Provider


class Anthropic(Provider):
    model_id = "anthropic/claude-sonnet-5-5"
    too_long = "prompt is too long: 1000001 tokens > 1000000 maximum"

    def env(self):
        return {"ANTHROPIC_BASE_URL": self.url, "ANTHROPIC_API_KEY": self.key}

    def error_body(self, refusal):
        kind = {401: "authentication_error", 429: "rate_limit_error", 500: "api_error"}
        error = {"type": kind.get(refusal.status, "invalid_request_error")}
        return {"type": "error", "error": {**error, "message": refusal.message}}

    def fault_in(self, body):
        waiting = set()
        for tool in body.get("tools", ()):
            if tool["input_schema"].keys() & {"anyOf", "oneOf", "allOf"}:
                return "input_schema does not support oneOf, allOf, or anyOf at the top level"
        if body["messages"][0]["role"] != "user":
            return "the first message must use the user role"
        for message in body["messages"]:
            blocks = message["content"]
            if not blocks or any(b["type"] == "text" and not b["text"].strip() for b in blocks):
                return "text content blocks must be non-empty"
            if waiting != {b["tool_use_id"] for b in blocks if b["type"] == "tool_result"}:
                return "each tool_use needs a tool_result in the next message"
            waiting = {b["id"] for b in blocks if b["type"] == "tool_use"}
            if not all(re.fullmatch(r"[a-zA-Z0-9_-]+", call_id) for call_id in waiting):
                return "tool_use.id: string should match pattern"
        return "a tool_use has no tool_result" if waiting else None

    @staticmethod
    def reply(*pieces, calls=(), thought=None, finish="stop"):
        """Events for text `pieces`, then `calls` as (name, args), after a signed `thought`."""
        blocks = []
        if thought:
            deltas = [
                {"type": "thinking_delta", "thinking": thought},
                {"type": "signature_delta", "signature": "c2lnbmVk"},
            ]
            blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
        if pieces:
            deltas = [{"type": "text_delta", "text": piece} for piece in pieces]
            blocks.append(({"type": "text", "text": ""}, deltas))
        for index, (name, args) in enumerate(calls):
            text = json.dumps(args)
            deltas = [{"type": "input_json_delta", "partial_json": p} for p in (text[:4], text[4:])]
            call = {"type": "tool_use", "id": f"toolu_{index}", "name": name, "input": {}}
            blocks.append((call, deltas))
        message = {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": "claude-sonnet-5-5",
            "content": [],
            "usage": {"input_tokens": 100, "output_tokens": 1},
        }
        events = [{"type": "message_start", "message": message}]
        for index, (block, deltas) in enumerate(blocks):
            events.append({"type": "content_block_start", "index": index, "content_block": block})
            events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
            events.append({"type": "content_block_stop", "index": index})
        reasons = {"length": "max_tokens", "filtered": "refusal"}
        delta = {"stop_reason": reasons.get(finish, "tool_use" if calls else "end_turn")}
        events.append({"type": "message_delta", "delta": delta, "usage": {"output_tokens": 20}})
        return [*events, {"type": "message_stop"}]
