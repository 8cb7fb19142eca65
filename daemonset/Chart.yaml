apiVersion: v2
name: nodeplugin
description: Exclusive CPUs plus a shared pool for Kubernetes containers
type: application
# hack/render writes these two.
version: 0.3.0
appVersion: 0.3.0
# For a webhook's matchConditions, appArmorProfile and the preStop sleep.
kubeVersion: ">=1.30.0-0"
