from contract.simulated import Simulated
from rig import Slack


class SocketMode(Simulated):
    def simulator(self):
        return Slack()


class Http(Simulated):
    def simulator(self):
        return Slack(http_target=f"http://127.0.0.1:{self.port}/slack/events")


DRIVERS = {"slack": SocketMode, "slack-http": Http}
