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

{{- /* Takes a provider's name and values, and gives the fields of its key but for the digest. */}}
{{- define "toolgate.providerKey" -}}
{{- $shared := dict "web" "web_*" "code" "run_code" "chats" "chat_*" "team" "team_*" }}
{{- $key := dict "name" (print "helm-provider-" .name) "role" "provider" }}
{{- with get $shared (toString .provider.kind) }}{{ $key = merge $key (dict "workspace" "*" "allow" (list .)) }}{{ end }}
{{- $own := .provider.key | default dict }}
{{- if hasKey $own "workspaces" }}{{ $key = omit $key "workspace" }}{{ end }}
{{- range $field, $value := mergeOverwrite $key $own }}
{{ $field }} = {{ toJson $value }}
{{- end }}
{{- end }}
