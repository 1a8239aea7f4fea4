"""How a model call fails. The text is fit for a chat: what happened and what to do."""

from gateway.masking import mask


class ModelError(Exception):
    def __init__(
        self, text: str, *, retryable: bool = False, retry_after: float | None = None
    ) -> None:
        super().__init__(mask(text))
        self.retryable = retryable
        self.retry_after = retry_after


class ContextTooLong(ModelError):
    """The same request will fail again; one with a shorter history may not."""

    def __init__(
        self, text: str = "This thread is too long for the model. Start a new one."
    ) -> None:
        super().__init__(text)
