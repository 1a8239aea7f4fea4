"""The folder that an agent works in, and the tools that act on it."""

import asyncio
import os
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import cached_property, wraps
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from gateway.tools.network.routing import OnRefusal
from gateway.tools.sandbox import report
from gateway.tools.sandbox.sandbox import Sandbox
from gateway.tools.tool import CallContext, Reach, Tool, ToolError, as_tool
from gateway.tools.workspace import uploads
from gateway.tools.workspace.command_tools import CommandTools
from gateway.tools.workspace.files import FileTools, display_edit
from gateway.tools.workspace.instructions import NAMES, Instructions, read_instructions
from gateway.tools.workspace.path_guard import PathGuard
from gateway.tools.workspace.protection import Protection, real_path
from gateway.tools.workspace.runner import Result, Runner
from gateway.tools.workspace.search import SearchTools
from gateway.tools.workspace.servers import Servers

_T = TypeVar("_T")

_DEFAULT_SANDBOX = Sandbox()


class Workspace:
    """A folder with file tools and commands. Making one touches no disk.

    `protected` paths and globs, relative to the root, are out of every tool's reach. `hidden`
    names are only left out of listings and searches, as noise. `shared=False` says that the folder
    was made for one conversation, and that nobody else works in it. With
    `ask_before_trials=False`, `try_command` needs no approval unless a rule says so.
    """

    def __init__(
        self,
        id: str,
        root: Path | str | None = None,
        *,
        sandbox: Sandbox | None = None,
        protected: Iterable[Path | str] | Path | str = (),
        command_timeout: timedelta | float = 600,
        hidden: Collection[str] = (".git", ".venv", "node_modules", "__pycache__"),
        shared: bool = True,
        ask_before_trials: bool = True,
    ) -> None:
        self.id = id
        self.root = None if root is None else Path(os.path.abspath(os.path.expanduser(root)))
        self.is_ready = False
        self.sandbox = sandbox or _DEFAULT_SANDBOX
        self._protected = [protected] if isinstance(protected, str | Path) else list(protected)
        self._hidden = {".output", *([hidden] if isinstance(hidden, str) else hidden)}
        self.is_shared = shared
        if isinstance(command_timeout, timedelta):
            command_timeout = command_timeout.total_seconds()
        self._runner = Runner(self.sandbox, self._guard, command_timeout, shared)
        self.servers = Servers(self.root, self._runner)
        self._commands = CommandTools(
            self._runner, self.servers, self.before_command, ask_before_trials=ask_before_trials
        )
        self._instructions: tuple[Instructions, list[object]] = (
            Instructions(),
            [None] * len(NAMES),
        )

    async def init(self) -> None:
        """Make the folder."""
        if not self.is_ready and self.root:
            self.root.mkdir(parents=True, exist_ok=True)  # quicker than the hop to a thread
        self.is_ready = True

    def protect(self, *paths: Path | str) -> None:
        """Add to `protected`."""
        self._protected += [path for path in paths if path not in self._protected]

    def tools(self) -> list[Tool]:
        """The file tools and the command tools that can work here. None if there is no root."""
        return [*self._file_tools, *self._commands.usable()] if self.root else []

    def every_tool(self) -> list[Tool]:
        """All the tools that a workspace can have, so that rules can be checked against them."""
        return [*self._file_tools, *self._commands.declared()]

    @cached_property
    def _file_tools(self) -> list[Tool]:
        files, search = FileTools(self._guard), SearchTools(self._guard, self._hidden)
        contained = Reach(contained=not self.is_shared)
        return [
            as_tool(files.read_file, category="read", read_only=True, display="path"),
            as_tool(search.list_files, category="read", read_only=True, display="path"),
            as_tool(search.grep, category="read", read_only=True, display="pattern"),
            as_tool(
                self._noted(files.write_file),
                category="edit",
                display="path",
                covered_as="edits",
            ),
            as_tool(
                self._noted(files.edit_file),
                category="edit",
                display=display_edit,
                covered_as="edits",
            ),
            as_tool(
                files.delete_file,
                category="execute",
                display="path",
                reach=contained,
                covered_as=None if self.is_shared else "deletions",
            ),
        ]

    def facts(self) -> str:
        """What the model should know about commands here. It is the same each time."""
        if self.root is None:
            return ""
        seconds = self._runner.seconds
        facts = report.for_model(self.sandbox, self.root, seconds, shared=self.is_shared)
        if self._runner.is_contained():
            facts.append("A command is contained unless it asks for further `hosts`.")
        return " ".join(facts)

    async def instructions(self) -> str:
        """The root's AGENTS.md or CLAUDE.md with its imports. Read again only after a change."""
        if self.root is None:
            return ""
        known, version = self._instructions
        if (current := known.version(self.root)) != version:
            found = await self.inspect(read_instructions)
            # `current` covers only the paths known before. If those changed, read again next time.
            is_same_files = found.tried == known.tried
            self._instructions = (found, current if is_same_files else [])
        return self._instructions[0].text

    async def inspect(self, read: Callable[[PathGuard], _T]) -> _T:
        """Run a function that blocks on a thread, with the guard of the file tools."""
        return await asyncio.to_thread(lambda: read(self._guard()))

    async def run(
        self,
        command: str,
        *,
        hosts: Sequence[str] = (),
        on_refusal: OnRefusal | None = None,
        trial: bool = False,
        in_place: bool = False,
        output_to: "Workspace | None" = None,
    ) -> Result:
        """Run a command in the sandbox, with no approval. Raises `ToolError` if it cannot be run.

        A `trial` has no network, no `pass_env` and no way to another process. What it writes is
        thrown away, unless `in_place`, which is for a root and home that are copies already.
        Long output is kept in a file of this workspace, or of `output_to`.
        """
        runner = replace(self._runner, output_guard=(output_to or self)._guard)
        if trial:
            return await runner.run_trial(command, in_place=in_place)
        return await runner.run(command, hosts, on_refusal)

    async def read_bytes(self, path: str, limit: int) -> bytes:
        """A file's content. Raises `ToolError` as `read_file` would, or past `limit` bytes."""
        return await asyncio.to_thread(lambda: self._guard().read(path, limit))

    async def save_upload(self, name: str, data: bytes) -> str:
        """Keep a file that someone sent, and return its path. Raises `ToolError` if it cannot."""
        return await asyncio.to_thread(lambda: uploads.save_upload(self._guard(), name, data))

    async def keep_output(self, text: str) -> str:
        """`text` if it fits in a result. Otherwise its two ends, and the file that holds it all."""
        if self.root is None:
            return text
        return await asyncio.to_thread(lambda: uploads.shorten(self._guard(), [text], len(text)))

    async def keep_private_output(self, text: str) -> str:
        """`keep_output` for what others must not read, so a shared workspace keeps nothing."""
        return text if self.is_shared else await self.keep_output(text)

    async def before_command(self, context: CallContext) -> str:
        """For subclasses: get ready for a command of the model's. The text leads its result."""
        return ""

    async def after_write(self, relative: PurePosixPath) -> str:
        """For subclasses: a file tool has written `relative`. The text ends its result."""
        return ""

    def why_read_only(self, relative: PurePosixPath) -> str | None:
        """For subclasses: why the file tools must not change `relative`, if so. It may block."""
        return None

    def _noted(self, write: Callable[..., str]) -> Callable[..., Any]:
        @wraps(write)
        async def write_and_note(path: str, **arguments: object) -> str:
            done = await asyncio.to_thread(write, path, **arguments)
            relative = await asyncio.to_thread(lambda: self._guard().relative(path))
            return f"{done} {await self.after_write(relative)}".rstrip()

        return write_and_note

    def _guard(self) -> PathGuard:
        if self.root is None:
            raise ToolError("This workspace has no folder.")
        self.root.mkdir(parents=True, exist_ok=True)
        root = real_path(self.root)
        protection = Protection(root, self._protected, shared=self.is_shared)
        return PathGuard(root, protection, self.why_read_only)
