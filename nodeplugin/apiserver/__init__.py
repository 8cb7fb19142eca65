"""A small client of the Kubernetes API, and the objects that nodeplugin reads and writes."""
