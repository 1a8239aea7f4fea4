"""One controller's use of its storage: the database, its jobs and its signals."""

from gateway.controller.records import ThreadRecord
from gateway.controller.store.message_table import RecentTranscripts
from gateway.models.messages import Message
from gateway.storage import Database, Storage, Transaction
from gateway.storage.cluster import Cluster


class Store:
    """It can be made before the storage is open, and used only while that is."""

    def __init__(self, storage: Storage, controller_id: str) -> None:
        self.storage = storage
        self.job = f"advance:{controller_id}"  # the kind of its jobs, and the topic of its signals
        self.transcripts = RecentTranscripts()

    @property
    def database(self) -> Database:
        """The open database."""
        return self.storage.database

    @property
    def cluster(self) -> Cluster:
        """The processes that share the database."""
        return self.storage.cluster

    async def recent_messages(self, thread: ThreadRecord, start: int) -> list[Message]:
        """The thread's messages from number `start` on, from memory where that has them."""
        return await self.transcripts.since(self.database, thread, start)

    def signal(self, tx: Transaction, session_key: str) -> None:
        """Tell the other processes, if `tx` commits, that a session has changed."""
        self.cluster.signal(tx, self.job, session_key)
