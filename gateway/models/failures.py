"""Turns whatever a model call raised into a `ModelError`."""

import re

import httpx2
from pydantic_ai import exceptions as ai

from gateway.masking import mask
from gateway.models.errors import ContextTooLong, ModelError
from gateway.models.gateways import credentials_of
from gateway.models.text import well_formed

# Compatible servers share no code for this, only a family of wordings.
_TOO_LONG = re.compile(
    r"context[ _](length|window|size|limit)|(prompt|input) (is )?too long|too many (input )?tokens"
    r"|maximum (model|prompt) length|input token count.{0,40}exceeds",
    re.IGNORECASE,
)
_NO_TOOLS = re.compile(
    r"(not|n't) support (tool|function)|support tool use|tools? (use |calling )?(is|are) not supp"
    r"|requires --(jinja|enable-auto-tool-choice)",
    re.IGNORECASE,
)
_STALE_REASONING = re.compile(
    r"signature|encrypted.content|thinking.{0,3}block|'rs_", re.IGNORECASE
)


def explain(model_id: str, error: Exception) -> ModelError:
    """The error to show for an exception."""
    match error:
        case ModelError():
            return error
        case ai.ModelContextWindowExceededError():
            return ContextTooLong()
        case ai.ModelQuotaExceededError():
            return refusal(model_id, 402, error.body)
        case ai.ModelAuthenticationError():
            return refusal(model_id, 401, error.body)
        case ai.ModelRateLimitError():
            return refusal(model_id, 429, error.body, error.retry_after)
        case ai.ModelHTTPError() if error.status_code >= 400:
            return refusal(model_id, error.status_code, error.body, error.retry_after)
        case ai.ModelRequestRejectedError():
            return refusal(model_id, 400, error.body or error.message)
        case TimeoutError() | ai.ModelTimeoutError() | httpx2.TimeoutException():
            return ModelError(f"{model_id} stopped answering. Try again.", retryable=True)
        case ai.ModelAPIError() if _TOO_LONG.search(str(error)):
            return ContextTooLong()
        case (
            ai.ModelAPIError() | ai.UnexpectedModelBehavior() | OSError() | httpx2.TransportError()
        ):
            return broken(model_id)
    return ModelError(f"{model_id} failed: {_detail(f'{type(error).__name__}: {error}')}")


def broken(model_id: str) -> ModelError:
    """The error for a connection that failed."""
    text = f"{model_id} could not be reached, or its answer broke off. Try again."
    return ModelError(text, retryable=True)


def refusal(
    model_id: str, status: int, body: object, retry_after: float | None = None
) -> ModelError:
    """The error for an HTTP status."""
    if _NO_TOOLS.search(str(body)):  # llama.cpp says so with a 500, but waiting does not help
        return ModelError(f"{model_id} takes no tools, which the agent needs: {_detail(body)}")
    if status == 429 and "request too large" in str(body).lower():
        return ContextTooLong()  # more than the account's tokens for a minute
    if status == 429:
        text = f"{model_id} is over its rate limit. Try again in a moment."
        return ModelError(text, retryable=True, retry_after=retry_after)
    if status == 413 or _TOO_LONG.search(str(body)):
        return ContextTooLong()
    if status >= 500 or status in (408, 409):
        text = f"{model_id} is failing or overloaded (HTTP {status}). Try again in a moment."
        return ModelError(text, retryable=True, retry_after=retry_after)
    if status == 401:
        # The provider's own words are left out: they often quote part of the key.
        return ModelError(f"The key for {model_id} was refused. Check {credentials_of(model_id)}.")
    if status == 402:
        return ModelError(f"The account for {model_id} is out of credit. Check its billing.")
    if status == 404:
        return ModelError(f"{model_id} was not found. Check its name and address: {_detail(body)}")
    return ModelError(f"{model_id} refused the request (HTTP {status}): {_detail(body)}")


def may_blame_a_file(error: Exception) -> bool:
    """Whether the same request might pass without its images and PDFs."""
    if not isinstance(error, ai.ModelHTTPError):
        return isinstance(error, ai.UserError | ai.ModelRequestRejectedError | NotImplementedError)
    if error.status_code in (400, 415, 422):
        return not isinstance(explain("", error), ContextTooLong)
    # OpenRouter refuses images with a 404, llama.cpp and Ollama with a 500.
    return error.status_code == 413 or (
        error.status_code in (404, 500) and "image" in str(error.body).lower()
    )


def blames_reasoning(error: Exception) -> bool:
    """Whether the provider no longer accepts reasoning that it signed, as after a new key."""
    return (
        isinstance(error, ai.ModelHTTPError)
        and error.status_code in (400, 404)
        and bool(_STALE_REASONING.search(str(error.body)))
    )


def _detail(body: object) -> str:
    while isinstance(body, dict) and (inner := body.get("error") or body.get("message")):
        body = inner
    # Masked before it is cut, or half a secret could get through.
    return " ".join(mask(well_formed(str(body or "no reason given"))).split())[:300]
