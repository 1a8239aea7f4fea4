"""Recognises a message that only says yes. It approves nothing, and is no reason to refuse."""

import re
import unicodedata

_LONGEST = 200
_YES = """
    yes y ya yea yeah yep yup yas aye ok okay okey oki okie dokie k sure certainly absolutely
    definitely alright right correct exactly indeed affirmative agree agreed approve approved
    approving accept accepted confirm confirmed ack lgtm sgtm wfm gtg good great fine perfect nice
    cool awesome excellent lovely brilliant wonderful fantastic amazing sweet super solid reasonable
    sensible happy love works go proceed continue ship do doit shipit run execute apply allow
    allowed granted send roger deal thanks thank thx ty cheers please pls plz thumbsup
    ja jawohl oui si sim vale claro dale tak da sip evet gut bien bueno parfait perfecto passt
    да ок окей хорошо давай 好 好的 可以 行 是 是的 同意 はい 了解 네 좋아요"""
_FILLER = """
    a ah ahead o all and by for i im is it its just let lets
    like look looking looks lot m me much my
    now oh on plan pretty quite really s seems so sound sounds that thats the then thing this to
    totally us very we well with you your yours course of means"""
_IDIOMS = re.compile(
    r"\b(no (objections?|problem|worries|concerns|complaints|notes)|why not|makes? sense|carry on"
    r"|make it so|of course|by all means|green light|feel free|thumbs up|d accord|that will do)\b"
)
# Slack sends an emoji by its name.
_EMOJI = re.compile(
    "[👍👌✅✔☑🚀🙏💯🆗👏🙌🎉🔥🚢🤝🙂😊😀😃😄🫡❤]|\\+1\\b"
    r"|:(thumbsup|ok_hand|white_check_mark|heavy_check_mark|ballot_box_with_check|rocket|pray|100"
    r"|clap|raised_hands|tada|fire|ship|handshake|slightly_smiling_face|smiley?|blush|heart"
    r"|saluting_face):"
)
_DECORATION = re.compile(r":skin-tone-\d:|:-?\)|[\U0001f3fb-\U0001f3ff]")


def _words(text: str) -> list[str]:
    """Without punctuation, accents or repeated letters, so that "Yesss!" is "yes"."""
    letters = (
        " " if kind[0] == "P" or letter in "`~" else letter
        for letter in unicodedata.normalize("NFKD", text)
        if (kind := unicodedata.category(letter)) not in ("Mn", "Cf")
    )
    return re.sub(r"(\w)\1+", r"\1", _IDIOMS.sub("yes", " ".join("".join(letters).split()))).split()


_AGREEING, _NEUTRAL = set(_words(_YES)), set(_words(_FILLER))


def is_bare(text: str) -> bool:
    """Whether the text agrees and adds nothing. Any word that is not listed makes it feedback."""
    if len(text) > _LONGEST:
        return False
    words = set(_words(_EMOJI.sub(" yes ", _DECORATION.sub(" ", text.casefold()))))
    return bool(words & _AGREEING) and words <= _AGREEING | _NEUTRAL
