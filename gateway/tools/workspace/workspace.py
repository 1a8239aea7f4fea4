"""The folder that an agent works in, and the tools that act on it."""

import asyncio
import os
import re
from collections.abc import Collection, Sequence
from datetime import timedelta
from itertools import count
from pathlib import Path

from gateway.tools.grants import for_command
from gateway.tools.sandbox.command import run_command
from gateway.tools.sandbox.sandbox import Sandbox
from gateway.tools.tool import Arguments, Output, Reach, Tool, ToolError, as_tool, presentable
from gateway.tools.workspace.files import MAX_FILE, FileTools
from gateway.tools.workspace.path_guard import PathGuard

UPLOADS = ".uploads"
_INSTRUCTIONS = "AGENTS.md"
_DEFAULT_SANDBOX = Sandbox()


class Workspace:
    """Making one touches no disk.

    `protected` paths are out of every tool's reach. `hidden` names are only left out of listings
    and searches, as noise.
    """

    def __init__(
        self,
        id: str,
        root: Path | str | None = None,
        *,
        sandbox: Sandbox | None = None,
        protected: Sequence[Path | str] = (),
        command_timeout: timedelta | float = 600,
        hidden: Collection[str] = (".git", ".venv", "node_modules", "__pycache__"),
    ) -> None:
        self.id = id
        self.root = None if root is None else Path(os.path.abspath(os.path.expanduser(root)))
        self.is_ready = False
        self._sandbox = sandbox or _DEFAULT_SANDBOX
        self._protected = protected
        self._hidden = hidden
        if isinstance(command_timeout, timedelta):
            command_timeout = command_timeout.total_seconds()
        self._command_timeout = command_timeout
        self._instructions: tuple[object, str] = (None, "")

    async def init(self) -> None:
        if not self.is_ready and self.root:
            self.root.mkdir(parents=True, exist_ok=True)  # quicker than the hop to a thread
        self.is_ready = True

    @property
    def is_sandboxed(self) -> bool:
        return self._sandbox.is_active

    def tools(self) -> list[Tool]:
        if self.root is None:
            return []
        files = FileTools(self._folder, self._hidden)
        return [
            as_tool(files.read_file, category="read"),
            as_tool(files.list_files, category="read"),
            as_tool(files.grep, category="read"),
            as_tool(files.write_file, category="edit"),
            as_tool(files.edit_file, category="edit"),
            as_tool(files.delete_file, category="execute"),
            as_tool(
                self._execute_command, name="execute_command", category="execute", reach=self._reach
            ),
        ]

    async def instructions(self) -> str:
        """The root's AGENTS.md, or "". Read again only when it has changed."""
        if self.root is None:
            return ""
        try:
            status = os.stat(f"{self.root}/{_INSTRUCTIONS}")
            version = (status.st_ino, status.st_size, status.st_ctime_ns)
            if version != self._instructions[0]:
                data = await self.read_bytes(_INSTRUCTIONS, MAX_FILE)
                text = data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
                self._instructions = (version, presentable(text.strip()))
        except (OSError, ToolError):
            return ""
        return self._instructions[1]

    async def read_bytes(self, path: str, most: int) -> bytes:
        """A file's content. Raises `ToolError` as `read_file` would, or past `most` bytes."""
        return await asyncio.to_thread(lambda: self._folder().read(path, most))

    async def save_upload(self, name: str, data: bytes) -> str:
        """Keep a file that someone sent, and return its path. Raises `ToolError` if it cannot."""
        return await asyncio.to_thread(self._save_upload, name, data)

    def _save_upload(self, name: str, data: bytes) -> str:
        folder = self._folder()
        if (folder.root / UPLOADS).is_symlink():  # it could lead to where instructions are read
            raise ToolError(f"{UPLOADS} is a link, not a folder.")
        folder.create(UPLOADS, ".gitignore", b"*\n")
        plain = re.sub(r"[^\w.-]+", "_", re.split(r"[/\\]", name)[-1]).strip(".-") or "file"
        stem, suffix = os.path.splitext(plain)
        stem, suffix = stem.encode()[:150].decode(errors="ignore"), suffix[:16]
        name, numbers = stem + suffix, count(2)
        while not folder.create(UPLOADS, name, data):
            name = f"{stem}-{next(numbers)}{suffix}"
        return f"{UPLOADS}/{name}"

    async def _execute_command(self, command: str) -> Output:
        """Run a shell command in the workspace. No stdin; background jobs end with it."""
        folder = await asyncio.to_thread(self._folder)
        return await run_command(command, folder, self._sandbox, self._command_timeout)

    def _reach(self, arguments: Arguments) -> Reach:
        command = arguments["command"]
        return Reach(command=command, grants=for_command(command, sandboxed=self.is_sandboxed))

    def _folder(self) -> PathGuard:
        if self.root is None:
            raise ToolError("This workspace has no folder.")
        self.root.mkdir(parents=True, exist_ok=True)
        return PathGuard(self.root, self._protected)
