"""Where everything is kept, and how the processes that share it divide the work."""

from gateway.storage.database import Database, Row, StorageError, Transaction
from gateway.storage.storage import Storage

__all__ = ["Database", "Row", "Storage", "StorageError", "Transaction"]
