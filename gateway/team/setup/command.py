"""The `/setup` command."""

from gateway.chat.markdown import code_block, code_span
from gateway.chat.request import Refused, Request
from gateway.masking import mask
from gateway.team.setup.checkout import PreparedCheckout, SetupChanged
from gateway.team.setup.recipes import Recipe

_OUTCOMES = {
    "drop": ("dropped", "The set-up is dropped. I will propose one when I next need it."),
    "refresh": ("cleared", "The cache is cleared. Set-up runs anew for the next thread."),
}


async def setup_command(request: Request) -> None:
    """`/setup` shows the set-up. `/setup drop` forgets it, and `/setup refresh` its cache."""
    checkout, word = request.core.workspace, request.text.strip().lower()
    if not isinstance(checkout, PreparedCheckout):
        raise Refused("/setup needs a repository, and this place has none.")
    if word not in ("", "drop", "refresh"):
        raise Refused("Send /setup to see it, /setup refresh or /setup drop.")
    recipes = checkout.recipes
    recipe = await recipes.current()
    if not word:
        async with request.change() as change:
            request.say(change, _described(recipe, is_proposed=recipes.is_proposed))
        return
    if not request.speaker.may_approve:
        raise Refused(f"Only an approver can {word} the set-up.")
    if word == "drop" and not recipes.is_proposed:
        raise Refused("No approved set-up is kept here. One in gateway.toml is changed there.")
    async with request.change() as change:
        checkout.cache.clear(recipe.digest)
        if word == "drop":
            recipes.drop(change.tx)
        outcome, said = _OUTCOMES[word]
        change.record(SetupChanged(by=request.speaker.id, outcome=outcome, command=recipe.setup))
        request.say(change, said)


def _described(recipe: Recipe, *, is_proposed: bool) -> str:
    if not (recipe.setup or recipe.checks):
        return "There is no set-up here, and there are no checks."
    parts = [
        f"**{label}**\n{code_block(mask(text), 'sh') if text else 'None'}"
        for label, text in (("Set-up", recipe.setup), ("Checks", "\n".join(recipe.checks)))
    ]
    if recipe.hosts:
        parts.append(f"**Hosts, for set-up alone:** {', '.join(map(code_span, recipe.hosts))}")
    if is_proposed:
        parts.append("This was approved here. An approver can send `/setup drop` to forget it.")
    else:
        parts.append("This is from the operator's settings.")
    return "\n\n".join(parts)
