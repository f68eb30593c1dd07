{{- range $block := list "devicePlugin" "migManager" "dcgmExporter" }}
{{- $config := (get $.Values $block | default dict).config | default dict }}
{{- if $config.create }}
{{- if and (not $config.data) (eq $block "devicePlugin") }}
  {{- fail "devicePlugin.config.create needs devicePlugin.config.data" }}
{{- end }}
{{- with $config.data }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ required (printf "%s.config.create needs %s.config.name" $block $block) $config.name | quote }}
  namespace: {{ $.Release.Namespace | quote }}
data:
  {{- include "gpuop.texts" (kindIs "string" . | ternary (dict "dcgm-metrics.csv" .) .) | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
