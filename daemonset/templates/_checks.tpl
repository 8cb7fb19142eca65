{{/* A Kubernetes quantity as a plain number. The schema has checked its form. */}}
{{- define "nodeplugin.quantity" -}}
{{- $unit := regexFind "[a-zA-Z]*$" (toString .) }}
{{- $decimal := dict "n" 1e-9 "u" 1e-6 "m" 1e-3 "" 1 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "P" 1e15 "E" 1e18 }}
{{- $binary := dict "Ki" 0x1p10 "Mi" 0x1p20 "Gi" 0x1p30 "Ti" 0x1p40 "Pi" 0x1p50 "Ei" 0x1p60 }}
{{- mulf (toString . | trimSuffix $unit) (get $decimal $unit | default (get $binary $unit)) }}
{{- end }}

{{/* It takes (list KEY RESOURCES). A request may be the chart's default, which is easily overlooked. */}}
{{- define "nodeplugin.checkResources" -}}
{{- $key := first . }}
{{- $resources := last . | default dict }}
{{- range $name, $request := $resources.requests }}
  {{- $limit := get ($resources.limits | default dict) $name | toString }}
  {{- $asked := include "nodeplugin.quantity" $request | float64 }}
  {{- $most := include "nodeplugin.quantity" ($limit | default 0) | float64 }}
  {{- if and $limit (gt $asked $most) }}
    {{- fail (printf "%s.requests.%s is %v, which is over its limit of %s; lower the request" $key $name $request $limit) }}
  {{- else if and (regexMatch "/|^hugepages-" $name) (or (not $limit) (ne $asked $most)) }}
    {{- fail (printf "%s.requests.%s is %v, and needs a limit of the same amount; set that" $key $name $request) }}
  {{- end }}
{{- end }}
{{- end }}

{{/* It takes (list KEY LABELS RESERVED_NAMES). */}}
{{- define "nodeplugin.checkLabels" -}}
{{- range $name := last . }}
  {{- if hasKey (index $ 1 | default dict) $name }}
    {{- fail (printf "%s has %s, which the chart sets; remove it" (first $) $name) }}
  {{- end }}
{{- end }}
{{- end }}
