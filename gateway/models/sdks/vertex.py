"""Gemini and Claude on Google Cloud's Vertex AI."""

from functools import partial
from os.path import expanduser
from typing import Any

import google.auth
from google.auth.exceptions import GoogleAuthError

from gateway.models.errors import ModelError
from gateway.models.gateways import Connection, Endpoint

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]


def connect(target: Endpoint) -> Connection:
    """The model, signed in to with the credentials file or else with Google's defaults."""
    credentials, home = _credentials(target.env.get("GOOGLE_APPLICATION_CREDENTIALS"))
    if not (project := target.env.get("GOOGLE_CLOUD_PROJECT") or home):
        raise ModelError(f"vertex/{target.name} needs a project. Set GOOGLE_CLOUD_PROJECT.")
    location = target.env.get("GOOGLE_CLOUD_LOCATION") or "global"
    if target.name.startswith("claude"):
        from anthropic import AsyncAnthropicVertex

        from gateway.models.sdks import anthropic

        url = f"{target.url}/v1" if target.url else None
        client = AsyncAnthropicVertex(
            project_id=project, region=location, credentials=credentials, base_url=url
        )
        return anthropic.over(client, target)
    from pydantic_ai.providers.google_cloud import GoogleCloudProvider

    from gateway.models.sdks import google

    cloud = partial(
        GoogleCloudProvider, credentials=credentials, project=project, location=location
    )
    return google.over(cloud, target)


def _credentials(file: str | None) -> Any:
    """The credentials and their project. Google's library does not see a file named in `.env`."""
    try:
        if file:
            return google.auth.load_credentials_from_file(expanduser(file), _SCOPES)  # type: ignore[no-untyped-call]
        return google.auth.default(_SCOPES)
    except GoogleAuthError as error:
        text = f"Vertex AI needs credentials. Check GOOGLE_APPLICATION_CREDENTIALS: {error.args[0]}"
        raise ModelError(text) from error
