"""Exclusive CPUs plus a shared pool for Kubernetes containers.

Which names are public is told in docs/testing.md.
"""

import sys

from nodeplugin._moved import OldNames

sys.meta_path.append(OldNames())
