"""What the commands that work on the stored data do. All can run beside a running gateway."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

from pydantic import TypeAdapter

from gateway.app.config import ids
from gateway.app.config.errors import SettingsError, suggestion
from gateway.app.config.file import load_config
from gateway.app.config.settings import Settings
from gateway.chat.conversations import pairing
from gateway.chat.conversations import store as bindings
from gateway.chat.policy import Duration, Place
from gateway.chat.rules import access_lists, is_one_person
from gateway.controller.store import thread_table
from gateway.operations import conversations, output
from gateway.operations.forgetting import Forgetter
from gateway.storage import Storage, StorageError
from gateway.team import audit
from gateway.team.activity import store as activity


@asynccontextmanager
async def opened(settings: Settings) -> AsyncIterator[Storage]:
    """The storage, beside whatever gateway runs on it."""
    storage = Storage(settings.database_url or sqlite_file(settings))
    try:
        yield await storage.open(exclusive=False, create=False)
    except StorageError as error:
        raise SettingsError(str(error)) from None
    finally:
        await storage.aclose()


def sqlite_file(settings: Settings) -> Path:
    """The SQLite database, which must exist."""
    if not (path := settings.folders.database).is_file():
        raise SettingsError(
            f"there is no database at {path}; run this in the gateway's own folder, "
            "or set GATEWAY_DATA_DIR"
        )
    return path


async def pair(settings: Settings, code: str, approver: bool) -> None:
    """Let in whoever was given the code, or promote somebody who is paired."""
    async with opened(settings) as storage:
        if ":" in code:
            person = _checked(ids.person, code)
            if not approver:
                raise SettingsError("pair takes a code, or a paired person's id with --approver")
            if not (member := await pairing.promote(storage.database, person)):
                raise SettingsError(
                    f"{person} was not let in by pairing; give the code that the bot sent them, "
                    "or list them in GATEWAY_APPROVERS"
                )
        elif not (member := await pairing.confirm(storage.database, code, approver=approver)):
            raise SettingsError("that code is unknown, used or expired; a new message gets another")
        may = "talk and approve" if approver else "talk"
        async with storage.database.transaction() as tx:
            audit.record(tx, "member", name=member.person, outcome=may)
    print(output.line(f"{member.name} ({member.person}) may now {may}."))


async def users(settings: Settings, remove: str | None) -> None:
    """List who may talk and approve, or undo one pairing."""
    listed = _from_settings(settings)
    async with opened(settings) as storage:
        database = storage.database
        if remove is None:
            rows = [
                (one.person, "talk, approve" if one.approver else "talk", "paired", one.name)
                for one in await pairing.members(database)
            ]
            rows += [(*entry, "") for entry in listed]
            print(output.table(("ID", "MAY", "FROM", "NAME"), rows) if rows else "Nobody yet.")
            return
        person = _checked(ids.person, remove)
        sources = ", ".join(source for id, _, source in listed if id == person)
        if not await pairing.remove(database, person):
            where = f"; take them out of {sources} and restart" if sources else ""
            raise SettingsError(f"{person} was not let in by pairing{where}")
        async with database.transaction() as tx:
            audit.record(tx, "member", name=person, outcome="removed")
    print(f"{person} is removed." + (f" They are still in {sources}." if sources else ""))


def _from_settings(settings: Settings) -> list[tuple[str, str, str]]:
    """Each entry of each list: the id, what it may do, and the setting."""
    found = []
    allowed, approvers = access_lists(settings.access, Place())
    for id in allowed:
        approves = settings.approvers is None and id in approvers
        found.append((id, "talk, approve" if approves else "talk", "GATEWAY_ALLOWED_USERS"))
    found += [(id, "approve", "GATEWAY_APPROVERS") for id in settings.approvers or ()]
    for name, place in load_config(settings).places.items():
        for may, people in (("talk", place.allowed_users), ("approve", place.approvers)):
            found += [(id, may, f'places."{name}"') for id in people or ()]
    return found


async def pending(settings: Settings, as_json: bool) -> None:
    """List the cards that wait."""
    async with opened(settings) as storage:
        cards = await conversations.waiting_cards(storage.database)
    if as_json:
        for card in cards:
            print(output.json_line(asdict(card)))
        return
    rows = [
        (
            *(card.code, card.kind, output.moment(card.since), card.conversation),
            *(f"{card.name} {card.asked_by}".strip(), card.summary, card.title),
        )
        for card in cards
    ]
    head = ("CODE", "KIND", "SINCE", "CONVERSATION", "ASKED BY", "SUMMARY", "REQUEST")
    print(output.table(head, rows) if rows else "Nothing is waiting.")


async def trail(
    settings: Settings,
    since: str | None,
    until: str | None,
    people: Sequence[str],
    places: Sequence[str],
    kinds: Sequence[str],
    as_csv: bool,
) -> None:
    """Print the audit entries that pass every filter."""
    kinds = [kind.lower() for given in kinds for kind in ids.entries(given)]
    async with opened(settings) as storage:
        if unknown := [kind for kind in kinds if kind not in audit.KINDS]:
            raise SettingsError(f"{unknown[0]!r} is no kind; {suggestion(unknown[0], audit.KINDS)}")
        entries = audit.entries(
            storage.database,
            since=moment_of("--since", since),
            until=moment_of("--until", until),
            people=[_checked(ids.person, one) for one in people],
            places=[place_named(one) for one in places],
            kinds=kinds,
        )
        if as_csv:
            print(",".join(audit.FIELDS))
        async for entry in entries:
            print(output.csv_line(entry.values()) if as_csv else output.json_line(entry))


async def listing(settings: Settings, place: str | None, limit: int) -> None:
    """List the latest conversations with their threads."""
    async with opened(settings) as storage:
        database = storage.database
        rows = []
        for stored in await bindings.latest(database, place and place_named(place), limit):
            for thread in reversed(await conversations.threads(database, stored)):
                first = await activity.of_thread(database, stored.scope, thread.id)
                about = (first.name or first.person or "", first.title) if first else ("", "")
                rows.append(
                    (stored.id, thread.id, output.moment(thread.created_at), thread.length, *about)
                )
    head = ("CONVERSATION", "THREAD", "BEGUN", "MESSAGES", "BY", "TITLE")
    print(output.table(head, rows) if rows else "There are no conversations.")


async def export(settings: Settings, name: str) -> None:
    """Print the messages of a thread, or of a conversation's present thread."""
    async with opened(settings) as storage:
        database = storage.database
        if not (thread := await thread_table.find(database, name.strip())):
            stored = await bindings.find_by_any_name(database, place_named(name))
            thread = await thread_table.find(database, stored.thread_id or "") if stored else None
        if not thread:
            raise SettingsError(f"there is no thread {name!r}; `gateway threads` lists them")
        async for message in conversations.exported(database, thread):
            print(output.json_line(message))


async def forget(
    settings: Settings, name: str | None, person: str | None, confirm: Callable[[], object]
) -> None:
    """Say what would be removed, call `confirm`, and remove it."""
    if bool(name) == bool(person):
        raise SettingsError("name either a conversation or --person ID")
    async with opened(settings) as storage:
        forgetter = Forgetter(storage, settings.folders)
        if person:
            if not is_one_person(person := _checked(ids.person, person)):
                raise SettingsError(f"{person} is not one person's id")
            accounts = _accounts(settings, person)
            found = {one.binding.id for id in accounts for one in await forgetter.find_person(id)}
            count = f"{len(found)} conversation{'' if len(found) == 1 else 's'}"
            print(f"This removes what {' and '.join(accounts)} said in {count}.")
            confirm()
            for account in accounts:
                await forgetter.person(account)
        elif stored := await bindings.find_by_any_name(storage.database, place_named(name or "")):
            own = settings.folders.own(stored.resource_id, stored.scope)
            checkouts = settings.folders.checkouts(stored.resource_id, stored.scope)
            parts = {"its folder": own.exists(), "its checkout and local branch": bool(checkouts)}
            also = "".join(f", and {part}" for part, exists in parts.items() if exists)
            print(output.line(f"This removes all of {stored.id}{also}."))
            confirm()
            await forgetter.conversation(stored)
        else:
            raise SettingsError(f"there is no conversation {name!r}; `gateway threads` lists them")
        await storage.database.scrub()
    pushed = ", pushed branches" if settings.folders.repositories.exists() else ""
    print(f"Forgotten. Backups{pushed} and the platform's own copy are untouched.")


def _accounts(settings: Settings, person: str) -> Sequence[str]:
    joined = (both for both in load_config(settings).people.values() if person in both)
    return next(joined, (person,))


def _checked(check: Callable[[str], str], text: str) -> str:
    try:
        return check(text)
    except ValueError as error:
        raise SettingsError(str(error)) from None


def place_named(text: str) -> str:
    """A place or conversation as it is stored. A thread's id stays as it is."""
    parts = [part.strip() for part in text.split(":", 2)]
    if len(parts) > 1:
        parts[0] = parts[0].lower()
        with suppress(ValueError):  # its channel may have been uninstalled
            parts[:2] = [ids.room(":".join(parts[:2]))]
    return ":".join(parts)


def moment_of(option: str, text: str | None) -> float | None:
    """A date or time, in UTC unless it says otherwise, or how long ago."""
    if text is None:
        return None
    try:
        if "-" not in text:
            return (datetime.now(UTC) - TypeAdapter(Duration).validate_python(text)).timestamp()
        moment = datetime.fromisoformat(text.strip())
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        raise SettingsError(f"{option}: write it like 2030-01-31, 2030-01-31T09:00 or 7d") from None
