"""Speech to text, over OpenAI's transcription API or a server that copies it."""

import asyncio
from collections.abc import Mapping
from importlib import import_module
from pathlib import PurePath

from gateway.models.errors import ModelError
from gateway.models.gateways import endpoint
from gateway.models.messages import File
from gateway.models.text import well_formed

# The API tells formats by the name's ending, and voice notes often come without a usable one.
_ENDINGS = {
    "audio/ogg": ".ogg",
    "audio/opus": ".ogg",
    "audio/mpeg": ".mp3",
    "audio/mp4": ".m4a",
    "audio/x-m4a": ".m4a",
    "audio/wav": ".wav",
    "audio/webm": ".webm",
}


async def transcribe(env: Mapping[str, str], model_id: str, file: File) -> str:
    """The words spoken in `file`. One attempt; raises `ModelError`."""
    target = endpoint(env, model_id)
    if target.provider in ("anthropic", "google", "bedrock", "vertex"):
        raise ModelError(f"{model_id} cannot transcribe. Use a model such as openai/whisper-1.")
    sdk = await asyncio.to_thread(import_module, "gateway.models.sdks.openai")
    from openai import APIError, APIStatusError

    from gateway.models.failures import broken, refusal

    ending = _ENDINGS.get(file.media_type.partition(";")[0], PurePath(file.name).suffix)
    async with await asyncio.to_thread(sdk.client_for, target) as client:
        try:
            heard = await client.audio.transcriptions.create(
                model=target.name, file=(f"audio{ending}", file.data, file.media_type), timeout=120
            )
        except APIStatusError as error:
            raise refusal(model_id, error.status_code, error.body) from error
        except APIError as error:
            raise broken(model_id) from error
    return well_formed(heard if isinstance(heard, str) else heard.text or "").strip()
