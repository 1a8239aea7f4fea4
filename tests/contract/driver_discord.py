from contract.simulated import Simulated
from rig import Discord


class Gateway(Simulated):
    has = Simulated.has - {"retries"}  # Discord takes no acknowledgement of a message

    def simulator(self):
        return Discord()


DRIVERS = {"discord": Gateway}
