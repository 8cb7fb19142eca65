"""Exclusive CPUs plus a shared pool for Kubernetes containers."""

import sys

from nodeplugin._moved import OldNames

sys.meta_path.append(OldNames())
