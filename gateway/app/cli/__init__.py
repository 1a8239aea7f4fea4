"""The `gateway` command.

A command is one function here that names its options. It imports its code when it is called, so
that no command pays for another's imports. A `SettingsError` from any of them ends as one line.
"""

import sys
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import typer

from gateway.app.config.errors import SettingsError, suggestion
from gateway.masking import mask

if TYPE_CHECKING:
    from gateway.app.config.settings import Settings

T = TypeVar("T")

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def main() -> None:
    """Run the command that the arguments name. A wrong setting exits with status 2."""
    try:
        _dispatch()
    except* SettingsError as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        print(f"gateway: {mask(str(error))}", file=sys.stderr)
    else:
        return
    sys.exit(2)


def _dispatch() -> None:
    for position, argument in enumerate(sys.argv[1:], start=1):
        try:
            argument.encode()
        except UnicodeEncodeError:  # named by its position, as it may be a token
            raise SettingsError(f"argument {position} is not UTF-8 text") from None
    try:
        app(prog_name="gateway")
    except OSError as error:  # such as a data folder that is another user's
        if not error.filename:
            raise
        raise SettingsError(f"{error.filename}: {error.strerror}") from None


def _complete(work: Coroutine[Any, Any, T]) -> T:
    import uvloop

    return uvloop.run(work)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"threadgate {version('threadgate')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """An AI agent in chat threads that acts only after someone approves its plan."""


@app.command()
def run() -> None:
    """Start the gateway. It reads .env and gateway.toml from the working folder."""
    import gc
    import logging

    gc.disable()  # imports make no garbage, and collecting between them slows the start by a tenth
    # Unless this import fails, httpx loads its own command line, with 5 MB of rich and pygments.
    sys.modules["httpx._main"] = None  # type: ignore[assignment]

    from gateway.app.config.file import load_config
    from gateway.app.config.warnings import warnings
    from gateway.app.serve.logs import configure_logs

    settings = _settings()
    config = load_config(settings)
    configure_logs(settings)
    for setting, warning in warnings(settings, config).items():
        logging.getLogger(__name__).warning("%s: %s", setting, warning)

    from gateway.app import wiring

    _complete(wiring.run(settings, config))


@app.command("init")
def set_up(
    model: Annotated[str | None, typer.Option(help="The model, as provider/model.")] = None,
    allow: Annotated[
        list[str] | None, typer.Option(help="Add who may talk: telegram:7,slack:U1.")
    ] = None,
    variables: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="NAME[=VALUE]",
            help="A token, key or other setting. NAME alone takes it from the environment.",
        ),
    ] = None,
    check: Annotated[bool, typer.Option(help="Try the model and the tokens first.")] = True,
) -> None:
    """Connect a model and a platform, and write .env. With no flags it asks."""
    from gateway.app.cli.init import also_allowing, by_flags, by_questions

    people = ",".join(allow or ())
    given = {"GATEWAY_MODEL": model, "GATEWAY_ALLOWED_USERS": people and also_allowing(people)}
    changes = {name: value for name, value in given.items() if value}
    if not (changes or variables):
        by_questions()
    elif not by_flags(changes, variables or (), check=check):
        raise typer.Exit(1)


@app.command()
def doctor() -> None:
    """Check the settings, storage, sandbox, model and platforms."""
    from gateway.app.doctor.examination import doctor

    if not _complete(doctor()):
        raise typer.Exit(1)


@app.command()
def manifest(name: Annotated[str, typer.Argument(help="slack, discord or telegram.")]) -> None:
    """Print a platform's app definition."""
    from gateway.app.config.plugins import plugins

    offered = {each.name: each.manifest for each in plugins().values() if each.manifest}
    if name.lower() not in offered:
        raise SettingsError(f"there is no manifest for {name!r}; {suggestion(name, offered)}")
    print(offered[name.lower()]().rstrip("\n"))


def _settings() -> "Settings":
    from gateway.app.config.settings import load_environment, load_settings

    return load_settings(load_environment())


@app.command()
def pair(
    code: Annotated[str, typer.Argument(help="The code that the bot sent, or a paired id.")],
    approver: Annotated[bool, typer.Option("--approver", help="They may approve too.")] = False,
) -> None:
    """Let somebody in, with no restart."""
    from gateway.app.cli import admin

    _complete(admin.pair(_settings(), code, approver))


@app.command()
def users(
    remove: Annotated[str | None, typer.Option(metavar="ID", help="Undo their pairing.")] = None,
) -> None:
    """List who may talk and approve, or remove somebody."""
    from gateway.app.cli import admin

    _complete(admin.users(_settings(), remove))


@app.command()
def pending(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON Lines.")] = False,
) -> None:
    """List the cards that wait."""
    from gateway.app.cli import admin

    _complete(admin.pending(_settings(), as_json))


@app.command()
def audit(
    since: Annotated[str | None, typer.Option(help="A UTC date or time, or an age: 7d.")] = None,
    until: Annotated[str | None, typer.Option(help="Only what came before this.")] = None,
    person: Annotated[list[str] | None, typer.Option(help="An id, like slack:U1.")] = None,
    place: Annotated[list[str] | None, typer.Option(help="A place or conversation.")] = None,
    kind: Annotated[list[str] | None, typer.Option(help="request, card, vote, ...")] = None,
    format: Annotated[Literal["jsonl", "csv"], typer.Option(case_sensitive=False)] = "jsonl",
) -> None:
    """Print the audit trail, oldest first."""
    from gateway.app.cli import admin

    _complete(
        admin.trail(
            _settings(), since, until, person or (), place or (), kind or (), format == "csv"
        )
    )


@app.command("report")
def show_report(
    since: Annotated[str, typer.Option(help="A UTC date or time, or an age.")] = "7d",
    place: Annotated[str | None, typer.Option(help="Only this channel or group.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Show what the agent did and what it cost, by day and by place."""
    from gateway.app.cli.report import report

    _complete(report(_settings(), since, place, as_json))


@app.command()
def backup(target: Annotated[str, typer.Argument(help="A new file, or a folder/.")]) -> None:
    """Back up the database, folders and branches, also while the gateway runs."""
    from gateway.app.cli import backups

    _complete(backups.backup(_settings(), target))


@app.command()
def restore(
    file: Annotated[str | None, typer.Argument(help="The database that `backup` wrote.")] = None,
    after_pg_restore: Annotated[
        bool, typer.Option("--after-pg-restore", help="Finish a restore of PostgreSQL.")
    ] = False,
) -> None:
    """Bring a backup back. The gateway must be stopped."""
    from gateway.app.cli import backups

    _complete(backups.restore(_settings(), file, after_pg_restore))


@app.command()
def threads(
    place: Annotated[str | None, typer.Option(help="Only this channel or group.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=10**9, help="Conversations to list.")] = 50,
) -> None:
    """List the latest conversations and their threads."""
    from gateway.app.cli import admin

    _complete(admin.listing(_settings(), place, limit))


@app.command()
def export(thread: Annotated[str, typer.Argument(help="A thread or a conversation.")]) -> None:
    """Print a thread's messages as JSON Lines."""
    from gateway.app.cli import admin

    _complete(admin.export(_settings(), thread))


@app.command()
def forget(
    conversation: Annotated[str | None, typer.Argument(help="As `threads` lists it.")] = None,
    person: Annotated[str | None, typer.Option(help="An id, like slack:U1.")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
) -> None:
    """Remove a conversation, or what one person said, for good."""
    from gateway.app.cli import admin

    _complete(
        admin.forget(
            _settings(), conversation, person, lambda: yes or typer.confirm("Go on?", abort=True)
        )
    )


@app.command()
def copy_database(
    url: Annotated[str | None, typer.Argument(help="By default GATEWAY_DATABASE_URL.")] = None,
) -> None:
    """Copy the SQLite database into an empty PostgreSQL one."""
    from gateway.app.cli import backups

    _complete(backups.copy_database(_settings(), url))


mcp_app = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app.add_typer(mcp_app, name="mcp", help="Sign in to an MCP server that needs OAuth, or out of it.")
_Server = Annotated[str, typer.Argument(help="As in [mcp.NAME].")]


@mcp_app.command()
def login(
    name: _Server,
    port: Annotated[int, typer.Option(min=0, max=65535, help="For the browser's return.")] = 0,
) -> None:
    """Sign in with a browser. A running gateway needs no restart."""
    from gateway.app.cli.mcp import login

    _complete(login(_settings(), name, port))


@mcp_app.command()
def logout(name: _Server) -> None:
    """Delete the stored tokens, and ask the server to revoke them."""
    from gateway.app.cli.mcp import logout

    _complete(logout(_settings(), name))
