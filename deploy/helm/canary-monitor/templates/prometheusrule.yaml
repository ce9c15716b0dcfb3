{{- if .Values.prometheusRule.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}
  labels: {{ include "monitor.labels" . | fromYaml | merge dict .Values.prometheusRule.labels | toJson }}
spec: {{- .Files.Get "files/alerts.yml" | nindent 2 }}
{{- end }}
