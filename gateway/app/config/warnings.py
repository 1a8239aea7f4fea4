"""Settings that are each valid, but together will not do what was meant."""

from collections.abc import Iterator
from difflib import get_close_matches

from gateway.app.config.file import Config, dotted
from gateway.app.config.plugins import plugins
from gateway.app.config.schema import PlaceTable
from gateway.app.config.settings import Settings
from gateway.chat.rules import access_lists, allows_grants, is_one_person
from gateway.models.gateways import default_model


def warnings(settings: Settings, config: Config) -> dict[str, str]:
    """Every warning, by the setting that it is about."""
    found = (*_half_set(settings), *_quorums(settings, config), *_unused_options(settings, config))
    return settings.warnings | dict(found)


def _unused_options(settings: Settings, config: Config) -> Iterator[tuple[str, str]]:
    """Only for a likely misspelling, since `/model` can choose a model that no setting names."""
    used = {*config.models.values(), settings.model or default_model(settings.env) or ""}
    for model_id in config.model_options.keys() - used:
        if near := get_close_matches(model_id, used - config.model_options.keys(), 1, 0.8):
            text = f"applies only if /model chooses it; did you mean {near[0]}?"
            yield dotted(["model_options", model_id]), text


def _half_set(settings: Settings) -> Iterator[tuple[str, str]]:
    for plugin in plugins().values():
        if not plugin.secrets or plugin.secrets[0].name in settings.env:
            continue
        first, *others = plugin.variables
        for name in others:
            if name in settings.env:
                yield first, f"is not set, so {plugin.name} is off although {name} is set"


def _quorums(settings: Settings, config: Config) -> Iterator[tuple[str, str]]:
    """Never an error, since pairing adds approvers that the settings do not show."""
    owners = {id: name for name, ids in config.people.items() for id in ids}
    for name, place in {"": PlaceTable(), **config.places}.items():
        if name and (place.approvals, place.approvers, place.allowed_users) == (None, None, None):
            continue
        rules = config.approvals.overridden_by(place.approvals)
        allowed, approvers = access_lists(settings.access, place)
        if allows_grants(rules) or not all(map(is_one_person, approvers)):
            continue
        people = {owners.get(id, id) for id in approvers}
        only_they_ask = {owners.get(id, id) for id in allowed} <= people
        barred = bool(people) and only_they_ask and not rules.self_approval
        if len(people) - barred < rules.quorum:
            why = f"the approvers named come to {len(people)}"
            why += ", and whoever asks may not approve" if barred else ""
            pairs = place.allowed_users is None and place.approvers is None
            remedy = "name more, or pair them with --approver" if pairs else "name more"
            setting = dotted([*(("places", name) if name else ()), "approvals", "quorum"])
            yield setting, f"{rules.quorum} cannot be reached: {why}; {remedy}"
