{{- if not .Values.contracts }}
{{- fail "give a contract: --set-file contracts.NAME=FILE" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-contracts
  labels: {{- include "monitor.labels" . | nindent 4 }}
data:
  {{- range $name, $text := .Values.contracts }}
  {{ printf "%s.toml" $name | quote }}: {{ toJson $text }}
  {{- end }}
