{{- if .Values.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-dashboard
  labels: {{ include "monitor.labels" . | fromYaml | merge dict .Values.dashboard.labels | toJson }}
data:
  canary-monitor.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
