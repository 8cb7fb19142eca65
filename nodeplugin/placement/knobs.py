"""Says why a knob is refused. A knob is a setting of the node that a pod can ask to have tuned.

The daemon, the webhook and `explain -f` all take their messages from here.
"""

from collections.abc import Iterator, Mapping

from nodeplugin import names
from nodeplugin.placement.annotations import Wishes

# For each knob that a config allows: why it is not there, or "" if it is.
Offers = Mapping[str, str]


def why_not(knob: str, offers: Offers) -> str:
    if knob in offers:
        return offers[knob]
    word, _, governor = knob.partition(":")
    key = "allowGovernors" if governor else "allowTuning"
    return f"it is not allowed; an administrator can add {governor or word} to {key} in the config"


def refusals(wishes: Wishes, offers: Offers) -> Iterator[str]:
    for knob in wishes.knobs:
        if why := why_not(knob, offers):
            yield f"annotation {names.PREFIX}{knob.partition(':')[0]}: {why}"
