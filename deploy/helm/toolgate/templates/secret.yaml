{{- /* One template, since the settings hold the digest of a key that is made here. */}}
{{- $earlier := (lookup "v1" "Secret" .Release.Namespace (include "toolgate.secret" .)).data | default dict }}
{{- $settings := include "toolgate.settings" . }}
{{- if and .Values.existingSecret (not (regexMatch "sha256|issuer" $settings)) }}
{{- fail "with existingSecret the settings need a key or an OIDC issuer: --set-file settings=FILE" }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "toolgate.secret" . }}
  {{- include "toolgate.labels" . | nindent 2 }}
data:
  {{- if not .Values.existingSecret }}
  {{- $key := get $earlier "admin-key" | b64dec | default (randAlphaNum 48) }}
  {{- $settings = printf "%s\n[[keys]]\nname = 'helm-admin'\nrole = 'admin'\nsha256 = '%s'\n" $settings (sha256sum $key) }}
  admin-key: {{ b64enc $key }}
  cluster-secret: {{ get $earlier "cluster-secret" | default (randAlphaNum 48 | b64enc) }}
  {{- end }}
  {{- range $name, $provider := .Values.providers }}{{ if not $provider.tokenSecret }}
  {{- if $.Values.existingSecret }}{{ fail (printf "with existingSecret, providers.%s needs a tokenSecret" $name) }}{{ end }}
  {{- $key := get $earlier (printf "provider-%s-key" $name) | b64dec | default (randAlphaNum 48) }}
  {{- $fields := include "toolgate.providerKey" (dict "name" $name "provider" $provider) }}
  {{- $settings = printf "%s\n[[keys]]%s\nsha256 = '%s'\n" $settings $fields (sha256sum $key) }}
  provider-{{ $name }}-key: {{ b64enc $key }}
  {{- end }}{{ end }}
  toolgate.toml: {{ b64enc $settings }}
