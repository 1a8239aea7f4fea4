"""How an MCP server's failure is put to people."""


class McpFailure(Exception):
    """What went wrong and what to do about it, worded to follow "MCP server NAME".

    The text never holds the server's URL, which may have a key in it.
    """


def innermost(error: BaseException) -> BaseException:
    """The error that the SDK's task groups, or its own error for a closed connection, wrap."""
    from mcp.shared.exceptions import ConnectionClosedError

    if isinstance(error, BaseExceptionGroup):
        return innermost(error.exceptions[0])
    if isinstance(error, ConnectionClosedError) and error.__cause__:
        return innermost(error.__cause__)
    return error


def describe(error: BaseException) -> str:
    """A server's own error in full. Of any other only the type, as its text may quote a URL."""
    from mcp import MCPError

    if isinstance(error, TimeoutError):
        return "gave no answer in time."
    if isinstance(error, MCPError):
        return f"failed: {error.message.rstrip('.')} (error {error.code})."
    return f"failed: {type(error).__name__}."
