"""The Gemini API, streamed."""

from fakes.provider import Provider


class Google(Provider):
    model_id = "google/gemini-3.8-flash"
    too_long = "The input token count (2000000) exceeds the maximum number of tokens allowed."

    def env(self):
        return {"GOOGLE_BASE_URL": self.url, "GEMINI_API_KEY": self.key}

    def fault_in(self, body):
        waiting = []
        for content in body["contents"]:
            parts = content["parts"]
            if waiting != [p["functionResponse"]["name"] for p in parts if "functionResponse" in p]:
                return "The number of function responses must equal that of function calls."
            calls = [part for part in parts if "functionCall" in part]
            if calls and "thoughtSignature" not in calls[0]:
                return "Function call is missing a thought_signature."
            waiting = [call["functionCall"]["name"] for call in calls]
        return None

    @staticmethod
    def reply(*pieces, calls=(), thought=None, finish="stop"):
        parts = [{"text": thought, "thought": True}] if thought else []
        parts += [{"text": piece} for piece in pieces]
        for index, (name, args) in enumerate(calls):
            signature = {"thoughtSignature": "c2lnbmVk"} if index == 0 else {}
            parts.append({"functionCall": {"name": name, "args": args}, **signature})
        events = [
            {
                "candidates": [{"content": {"role": "model", "parts": [part]}}],
                "modelVersion": "gemini-3.8-flash",
            }
            for part in [*parts, {"text": ""}]
        ]
        reason = {"stop": "STOP", "length": "MAX_TOKENS", "filtered": "SAFETY"}[finish]
        events[-1]["candidates"][0]["finishReason"] = reason
        events[-1]["usageMetadata"] = {"promptTokenCount": 100, "candidatesTokenCount": 20}
        return events
