"""Amazon Bedrock's Converse API."""

from typing import Any

import boto3
from botocore import UNSIGNED
from botocore.config import Config
from pydantic_ai.models.bedrock import BedrockConverseModel
from pydantic_ai.providers.bedrock import BedrockProvider

from gateway.models import options
from gateway.models.errors import ModelError
from gateway.models.gateways import Connection, Endpoint

_MOST_CONNECTIONS = 64


def connect(target: Endpoint) -> Connection:
    """The model, signed in to with a Bedrock API key or else with AWS's usual credentials."""
    env = target.env  # boto3 does not see what is set in `.env`
    if bool(env.get("AWS_ACCESS_KEY_ID")) != bool(env.get("AWS_SECRET_ACCESS_KEY")):
        raise ModelError("Set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or neither.")
    session = boto3.Session(
        aws_access_key_id=env.get("AWS_ACCESS_KEY_ID"),
        aws_secret_access_key=env.get("AWS_SECRET_ACCESS_KEY"),
        aws_session_token=env.get("AWS_SESSION_TOKEN"),
        region_name=env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION"),
        profile_name=env.get("AWS_PROFILE"),
    )
    if not session.region_name:
        raise ModelError(f"bedrock/{target.name} needs a region. Set AWS_REGION.")
    if not (target.key or session.get_credentials()):
        raise ModelError(
            f"bedrock/{target.name} needs credentials. Set AWS_BEARER_TOKEN_BEDROCK, or "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
        )
    config = Config(
        read_timeout=options.SILENCE_SECONDS,
        connect_timeout=options.CONNECT_SECONDS,
        retries={"total_max_attempts": 1},
        max_pool_connections=_MOST_CONNECTIONS,
        signature_version=UNSIGNED if target.key else None,
    )
    client = session.client("bedrock-runtime", config=config, endpoint_url=target.url or None)

    def add_key(request: Any, **_: Any) -> None:
        request.headers["Authorization"] = f"Bearer {target.key}"

    async def close() -> None:
        client.close()

    if target.key:
        client.meta.events.register("before-send", add_key)
    model = BedrockConverseModel(
        target.name,
        provider=BedrockProvider(bedrock_client=client),
        settings=target.options.settings() | {"cache": True},
        profile=target.options.profile(),
    )
    return model, close
