"""Vertex AI, which serves Gemini and Claude each in its maker's format."""

import json
from tempfile import NamedTemporaryFile

from fakes.anthropic import Anthropic
from fakes.google import Google


class _Vertex:
    def env(self):
        """The credentials hold a token that is still good, so none is fetched."""
        person = {"type": "authorized_user", "token": self.key, "expiry": "2999-01-01T00:00:00Z"}
        person |= dict.fromkeys(("client_id", "client_secret", "refresh_token"), "unused")
        self._file = NamedTemporaryFile("w", suffix=".json")  # noqa: SIM115  # lasts as this does
        print(json.dumps(person), file=self._file, flush=True)
        return {
            "VERTEX_BASE_URL": self.url,
            "GOOGLE_APPLICATION_CREDENTIALS": self._file.name,
            "GOOGLE_CLOUD_PROJECT": "shop",
            "GOOGLE_CLOUD_LOCATION": "europe-west1",
        }


class VertexGemini(_Vertex, Google):
    model_id = "vertex/gemini-3.8-flash"


class VertexClaude(_Vertex, Anthropic):
    model_id = "vertex/claude-sonnet-5-5"
