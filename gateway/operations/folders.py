"""What lies where in the gateway's data folder."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Folders:
    """The paths under `GATEWAY_DATA_DIR`, and `GATEWAY_WORKSPACE` if that is set."""

    data: Path
    shared: Path | None = None

    @property
    def database(self) -> Path:
        """The SQLite database."""
        return self.data / "gateway.db"

    @property
    def web(self) -> Path:
        """The web chat's own database."""
        return self.data / "web" / "chat.db"

    @property
    def workspaces(self) -> Path:
        """Holds a folder for each conversation that has no repository."""
        return self.data / "workspaces"

    @property
    def repositories(self) -> Path:
        """Holds a folder for each repository, with its mirror, caches and checkouts."""
        return self.data / "repositories"

    def own(self, resource_id: str, scope: str | None) -> Path:
        """A conversation's own folder: readable at a glance, and never another's."""
        name = re.sub(r"[^A-Za-z0-9]+", "-", scope or resource_id)[:60]
        digest = hashlib.sha256(f"{resource_id}\n{scope}".encode()).hexdigest()[:10]
        return self.workspaces / f"{name}-{digest}"

    def checkouts(self, resource_id: str, scope: str | None) -> list[Path]:
        """A conversation's checkout of each repository that its place has had."""
        return list(self.repositories.glob(f"*/{self.own(resource_id, scope).name}"))
