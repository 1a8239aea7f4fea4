from contract.simulated import Simulated
from rig import Telegram


class Polling(Simulated):
    has = Simulated.has - {"forms"}

    def simulator(self):
        return Telegram()


class Webhook(Polling):
    def env(self):
        return super().env() | {
            "TELEGRAM_WEBHOOK_URL": f"http://127.0.0.1:{self.port}/telegram/webhook",
            "TELEGRAM_WEBHOOK_SECRET": "a-webhook-secret",
        }


DRIVERS = {"telegram": Polling, "telegram-webhook": Webhook}
