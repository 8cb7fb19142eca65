"""Decides which knobs a container gets, by our annotations and, on containerd, by CRI-O's."""

from collections.abc import Iterator, Mapping

from msgspec import structs

from nodeplugin import names
from nodeplugin.cpuset import CpuSet
from nodeplugin.daemon.enforcement.tuner import Tuner
from nodeplugin.daemon.granting.validate import Candidate
from nodeplugin.daemon.state.container_info import Applicant
from nodeplugin.daemon.state.refusals import RefusalError
from nodeplugin.errors import BadInputError
from nodeplugin.placement import crio, knobs
from nodeplugin.placement.annotations import Wishes, read_value
from nodeplugin.text import quote

_NO_REQUEST = ("", "enable", "false")
_UNTUNED: Mapping[str, Mapping[str, object]] = {
    names.INTERRUPTS: {"avoid_interrupts": False},
    names.WAKE_LATENCY: {"wake_latency": None},
    names.GOVERNOR: {"governor": ""},
}


def admit(
    candidate: Candidate, applicant: Applicant, tuner: Tuner, isolated: CpuSet, exists: bool
) -> Candidate:
    """Add the allowed knobs to the candidate. Raises RefusalError if it asks for another.

    A container that `exists` already goes without that knob instead, and keeps its pool.
    """
    request, facts = candidate.request, tuner.facts
    wishes, cpus = request.wishes, request.exclusive
    offers = facts.offers_for(cpus) if facts else tuner.offers
    offers = crio.offers_beside(applicant.crio_features, wishes, offers)
    unserved = list(knobs.refusals(wishes, offers))
    if unserved and not exists:
        tuner.doubt_facts()
        raise RefusalError("not_allowed", "; ".join(unserved))
    aliases = {f: text for f, text in applicant.crio_aliases.items() if text not in _NO_REQUEST}
    for word in _UNTUNED.keys() - set(map(_word, wishes.knobs)):
        if text := aliases.get(feature := crio.KNOBS[word]):
            try:
                wishes = _with_alias(wishes, word, text, offers)
            except BadInputError as error:
                unserved.append(f"{feature}.crio.io is not honoured: {error}")
    for knob in wishes.knobs:
        if knobs.why_not(knob, offers):
            wishes = structs.replace(wishes, **_UNTUNED[_word(knob)])
    unserved += _balancing(aliases, cpus, isolated)
    notes = [("untuned", "; ".join(sorted(unserved)))] if unserved else []
    notes += facts.notes(wishes, cpus) if facts else ()
    request = structs.replace(request, wishes=wishes)
    return Candidate(request, candidate.site, (*candidate.notes, *notes))


def _word(knob: str) -> str:
    return knob.partition(":")[0]


def _with_alias(wishes: Wishes, word: str, text: str, offers: knobs.Offers) -> Wishes:
    if word == names.INTERRUPTS:
        if text not in ("disable", "true"):
            raise BadInputError(f"{quote(text)} is not served; use disable")
        text = "avoid"
    elif word == names.WAKE_LATENCY:
        if text != "disable" and not text.startswith("max_latency:"):
            raise BadInputError(f"{quote(text)} is not served; use disable or max_latency:10")
        text = "0us" if text == "disable" else f"{text.removeprefix('max_latency:')}us"
    value = read_value(word, text)
    if why := knobs.why_not(Wishes(**value).knobs[0], offers):
        raise BadInputError(why)
    return structs.replace(wishes, **value)


def _balancing(aliases: Mapping[str, str], cpus: CpuSet, isolated: CpuSet) -> Iterator[str]:
    if crio.ISOLATES in aliases and not cpus <= isolated:
        yield (
            f"{crio.ISOLATES}.crio.io is not honoured: CPU {cpus - isolated} is not in "
            "isolcpus=domain; see nodeplugin plan --low-latency --no-balancing"
        )
