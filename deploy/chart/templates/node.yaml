{{- if (.Values.node).enabled }}
{{ include "portlease.workload" (list . "node") }}
{{- end }}
