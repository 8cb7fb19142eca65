"""`nodeplugin cordon`."""

from nodeplugin.cli import maintenance

add_arguments = maintenance.add_pool
main = maintenance.set_cordon
