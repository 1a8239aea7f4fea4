"""Amazon Bedrock's Converse API, in AWS's binary event stream."""

import json
import struct
from zlib import crc32

from fakes.provider import Provider


class Bedrock(Provider):
    model_id = "bedrock/us.anthropic.claude-sonnet-5-5"
    stream_type = "application/vnd.amazon.eventstream"
    too_long = "Input is too long for requested model."

    def env(self):
        place = {"BEDROCK_BASE_URL": self.url, "AWS_REGION": "us-east-1"}
        return place | {"AWS_BEARER_TOKEN_BEDROCK": self.key}

    def error_body(self, refusal):
        return {"message": refusal.message}

    def encode(self, event):
        ((kind, fields),) = event.items()
        headers = b"".join(
            struct.pack(f">B{len(name)}sBH", len(name), name, 7, len(value)) + value
            for name, value in ((b":message-type", b"event"), (b":event-type", kind.encode()))
        )
        payload = json.dumps(fields).encode()
        frame = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
        frame += struct.pack(">I", crc32(frame)) + headers + payload
        return frame + struct.pack(">I", crc32(frame))

    @staticmethod
    def reply(*pieces, calls=(), finish="stop"):
        events = [{"messageStart": {"role": "assistant"}}]

        def add(kind, block, **fields):
            events.append({f"contentBlock{kind}": {"contentBlockIndex": block, **fields}})

        for piece in pieces:
            add("Delta", 0, delta={"text": piece})
        add("Stop", 0)
        for block, (name, args) in enumerate(calls, 1):
            add("Start", block, start={"toolUse": {"toolUseId": f"use_{block}", "name": name}})
            add("Delta", block, delta={"toolUse": {"input": json.dumps(args)}})
            add("Stop", block)
        reasons = {"length": "max_tokens", "filtered": "content_filtered"}
        reason = reasons.get(finish, "tool_use" if calls else "end_turn")
        usage = {"inputTokens": 100, "outputTokens": 20, "totalTokens": 120}
        return [*events, {"messageStop": {"stopReason": reason}}, {"metadata": {"usage": usage}}]
