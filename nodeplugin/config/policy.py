"""Reads a SharedCpuPolicy as a config."""

from dataclasses import replace

from nodeplugin import names
from nodeplugin.config.documents import Value, dig
from nodeplugin.config.letter_case import check_keys
from nodeplugin.config.settings import KEY_NAMES, Config, FromPolicy, parse_config
from nodeplugin.config.values import whole_number
from nodeplugin.errors import BadInputError

_count = whole_number(999_999_999)


def is_policy(document: Value) -> bool:
    return dig(document, "kind") == names.POLICY_KIND


def policy_name(document: Value) -> str:
    return str(dig(document, "metadata", "name") or "")


def parse_policy(document: Value) -> Config:
    spec = dig(document, "spec")
    check_keys(spec, ("config", "maxUnavailable", "nodeSelector"))
    for key in KEY_NAMES:
        if dig(spec, key) is not None:
            raise BadInputError(f'key "{key}" is under spec; indent it under spec.config')
    origin = FromPolicy(
        policy_name(document),
        _count(dig(document, "metadata", "generation") or "1"),
        _count(dig(spec, "maxUnavailable") or "1"),
    )
    return replace(parse_config(dig(spec, "config") or {}), policy=origin)
