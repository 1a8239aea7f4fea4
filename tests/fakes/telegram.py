"""The Telegram simulator, with updates and refusals that the rig does not make."""

import time

from aiohttp import web

from rig import Telegram
from rig.telegram_sim import BOT

ANA = {"id": 7, "is_bot": False, "first_name": "Ana", "last_name": "Lima"}
BEN = {"id": 8, "is_bot": False, "first_name": "Ben"}
GROUP = {"id": -100, "type": "supergroup", "title": "Team"}
PRIVATE = {"id": 7, "type": "private"}

__all__ = ["ANA", "BEN", "BOT", "GROUP", "PRIVATE", "FakeTelegram", "message"]


def message(text=None, *, by=ANA, chat=GROUP, number=10, **fields):
    raw = {"message_id": number, "date": int(time.time()), "chat": chat, "from": by, **fields}
    return raw if text is None else raw | {"text": text}


class FakeTelegram(Telegram):
    def __init__(self, **options):
        super().__init__(**options)
        self.answers = {}  # by method: the response that its next call gets
        self.answered_at = None  # when the latest of those was given, as in `Call.at`

    async def push(self, *messages, kind="message"):
        for raw in messages:
            await self._deliver(self.updates.new(kind, raw))

    def document(self, name, data):
        return self._keep(data) | {"file_name": name}

    def refuse(self, method, status, description, **parameters):
        body = {"ok": False, "error_code": status, "description": description}
        body |= {"parameters": parameters} if parameters else {}
        self.answers[method] = web.json_response(body, status=status)

    def called(self, method):
        return [call.params for call in self.calls if call.method == method]

    async def _api(self, request):
        if (answer := self.answers.pop(request.match_info["method"], None)) is not None:
            self.answered_at = time.monotonic()
            return answer
        return await super()._api(request)
