"""How a model call fails. The text is fit for a chat: what happened and what to do."""

from gateway.masking import mask
from gateway.models.messages import Usage


class ModelError(Exception):
    """A failed call. If it is `retryable`, the same request may pass later."""

    def __init__(
        self, text: str, *, retryable: bool = False, retry_after: float | None = None
    ) -> None:
        super().__init__(mask(text))
        self.retryable = retryable
        self.retry_after = retry_after


class Declined(ModelError):
    """The model or its provider's filter would not answer. Another model may."""

    def __init__(self, model_id: str, usage: Usage | None = None) -> None:
        super().__init__(
            f"{model_id} declined to answer, or its provider's content filter stopped it. "
            "Put the request another way, or choose another model."
        )
        self.usage = usage  # what the provider charges all the same


class ContextTooLong(ModelError):
    """The same request will fail again; one with a shorter history may not."""

    def __init__(
        self, text: str = "This thread is too long for the model. Start a new one."
    ) -> None:
        super().__init__(text)
