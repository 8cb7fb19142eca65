"""Reads a SharedCpuPolicy as a config."""

from dataclasses import replace

from nodeplugin import names
from nodeplugin.config.documents import Value, dig
from nodeplugin.config.settings import Config, FromPolicy, parse_config
from nodeplugin.config.values import whole_number

_count = whole_number(999_999_999)


def is_policy(document: Value) -> bool:
    return dig(document, "kind") == names.POLICY_KIND


def policy_name(document: Value) -> str:
    return str(dig(document, "metadata", "name") or "")


def parse_policy(document: Value) -> Config:
    origin = FromPolicy(
        policy_name(document),
        _count(dig(document, "metadata", "generation") or "1"),
        _count(dig(document, "spec", "maxUnavailable") or "1"),
    )
    return replace(parse_config(dig(document, "spec", "config") or {}), policy=origin)
