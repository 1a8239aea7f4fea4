"""The SDK's and aiohttp's failures as the port's errors, whose texts never quote a message."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import aiohttp
from slack_sdk.errors import SlackApiError

from gateway.chat.port import (
    ChannelError,
    MessageGone,
    OutcomeUnknown,
    RateLimited,
    Rejected,
    Unavailable,
    Unreachable,
)


class TokenRefused(Unavailable):
    """Not `Rejected`, because replies must wait for a new token and not be given up."""


class NotOffered(Rejected):
    """This app or workspace cannot use the method at all."""


class NoSession(Rejected):
    """The thread has no agent session yet, so there is none to rename."""


_CODES: dict[type[ChannelError], str] = {
    TokenRefused: "invalid_auth not_authed token_revoked token_expired account_inactive"
    " not_allowed_token_type",
    NotOffered: "missing_scope unknown_method method_deprecated feature_disabled not_authorized",
    NoSession: "session_not_found",
    OutcomeUnknown: "internal_error fatal_error",
    Unavailable: "service_unavailable request_timeout team_added_to_org org_login_required",
    MessageGone: "message_not_found cant_update_message cant_delete_message edit_window_closed",
    Unreachable: "channel_not_found not_in_channel is_archived is_inactive thread_not_found"
    " invalid_thread_ts cannot_reply_to_message messages_tab_disabled ekm_access_denied"
    " team_access_not_granted restricted_action restricted_action_read_only_channel"
    " restricted_action_thread_locked restricted_action_thread_only_channel"
    " restricted_action_non_threadable_channel",
}
_KINDS = {code: kind for kind, codes in _CODES.items() for code in codes.split()}
_THROTTLED = ("ratelimited", "rate_limited", "message_limit_exceeded")


def refusal(what: str, status: int, headers: Mapping[str, str], body: object = "") -> ChannelError:
    """The error for an answer that was not a success."""
    details = body if isinstance(body, dict) else {}
    code = str(details.get("error", ""))
    if status == 429 or code in _THROTTLED:
        wait = headers.get("Retry-After", "")
        return RateLimited(float(wait) if wait.isdecimal() else 5)
    if status >= 500 or (status < 400 and not code):
        return OutcomeUnknown(f"Slack answered {what} with HTTP {status} and no result")
    needs = f" (add the scope {details['needed']})" if "needed" in details else ""
    reason = f"Slack refused {what}: {code or f'HTTP {status}'}{needs}"
    return _KINDS.get(code, Rejected)(reason)


@contextmanager
def translated(what: str) -> Iterator[None]:
    """Raise the port's error in place of any failure of the call named `what`."""
    try:
        yield
    except SlackApiError as error:
        answer = error.response
        if isinstance(answer, aiohttp.ClientResponse):  # the body was not JSON
            raise refusal(what, answer.status, answer.headers) from None
        failure = refusal(what, answer.status_code, answer.headers, answer.data)
        if answer.status_code != 200 and type(failure) is Rejected:
            # The Web API refuses with HTTP 200, so this status came from a proxy.
            failure = Unavailable(str(failure))
        raise failure from None
    except (
        aiohttp.ClientConnectorError,
        aiohttp.ConnectionTimeoutError,
        aiohttp.ClientHttpProxyError,
    ) as error:
        raise Unavailable(f"cannot reach Slack for {what}: {type(error).__name__}") from None
    except (aiohttp.ClientError, OSError) as error:
        raise OutcomeUnknown(f"no answer from Slack to {what}: {type(error).__name__}") from None
