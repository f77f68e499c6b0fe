{{- define "toolgate.name" -}}
{{ contains "toolgate" .Release.Name | ternary .Release.Name (print .Release.Name "-toolgate") | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "toolgate.selector" -}}
app.kubernetes.io/name: toolgate
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "toolgate.secret" -}}
{{ include "toolgate.name" . }}-generated
{{- end }}

{{- define "toolgate.metadata" -}}
name: {{ include "toolgate.name" . }}
{{ include "toolgate.labels" . }}
{{- end }}

{{- define "toolgate.labels" -}}
labels:
  {{- include "toolgate.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "toolgate.settings" -}}
{{ .Values.settings | default (.Files.Get "settings.toml") }}
{{- end }}
