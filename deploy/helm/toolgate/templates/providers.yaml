{{- $service := printf "%s://%s.%s:%v" (empty .Values.tlsSecret | ternary "http" "https") (include "toolgate.name" .) .Release.Namespace .Values.service.port }}
{{- range $short, $provider := .Values.providers }}
{{- if or (not (regexMatch "^[a-z0-9]([a-z0-9-]{0,30}[a-z0-9])?$" $short)) (eq $short "generated") }}
{{- fail (printf "a provider's name has up to 32 lower-case letters, digits and hyphens, and is not \"generated\": %q" $short) }}
{{- end }}
{{- if eq (empty $provider.kind) (empty $provider.command) }}
{{- fail (printf "providers.%s needs either a kind, such as web or mcp, or the command of a provider of your own" $short) }}
{{- end }}
{{- if and (has $provider.kind (list "files" "lsp" "terminal" "mcp" "openapi")) (not (or $provider.args $provider.servers)) }}
{{- fail (printf "providers.%s needs servers or args: see toolgate provide %s --help" $short $provider.kind) }}
{{- end }}
{{- $name := printf "%s-%s" (include "toolgate.name" $) $short }}
{{- /* Another name than the nodes', so that the Service and the disruption budget leave these out. */}}
{{- $labels := dict "app.kubernetes.io/name" "toolgate-provider" "app.kubernetes.io/instance" $.Release.Name "app.kubernetes.io/component" $short }}
{{- $mounted := dict "servers" (empty $provider.servers | ternary "" $name) "ca" $.Values.tlsCaSecret }}
{{- with $provider.servers }}
---
# A Secret, since such files often hold keys. The bridge follows a change without a restart.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{ toJson $labels }}
data:
  servers.json: {{ kindIs "string" . | ternary . (toJson .) | b64enc }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{ toJson $labels }}
spec:
  replicas: {{ dig "replicas" 1 $provider }}
  # A provider has no port to probe, so the old pod stays while the new one attaches.
  minReadySeconds: 10
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: {{ toJson $labels }}
  template:
    metadata:
      labels: {{ toJson $labels }}
      annotations: {{ $provider.podAnnotations | default dict | toJson }}
    spec:
      # Its running calls get 30 s.
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      enableServiceLinks: false
      imagePullSecrets: {{ toJson $.Values.imagePullSecrets }}
      nodeSelector: {{ toJson $.Values.nodeSelector }}
      tolerations: {{ toJson $.Values.tolerations }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: provider
          image: {{ $provider.image | default $.Values.image | quote }}
          command: {{ $provider.command | default (list "toolgate" "provide" $provider.kind) | toJson }}
          args:
            - {{ $provider.gateway | default $service | print "--gateway=" | quote }}
            {{- if $provider.servers }}
            - --servers=/etc/toolgate/servers/servers.json
            {{- end }}
            {{- if $.Values.tlsCaSecret }}
            - --ca-cert=/etc/toolgate/ca/ca.crt
            {{- end }}
            {{- range $provider.args }}
            - {{ quote . }}
            {{- end }}
          workingDir: /home/toolgate
          env:
            - { name: HOME, value: /home/toolgate }
            - name: TOOLGATE_TOKEN
              valueFrom:
                secretKeyRef:
                  name: {{ $provider.tokenSecret | default (include "toolgate.secret" $) | quote }}
                  key: {{ empty $provider.tokenSecret | ternary (printf "provider-%s-key" $short) "token" }}
            {{- with $provider.env }}{{ toYaml . | nindent 12 }}{{ end }}
          envFrom: {{ $provider.envFrom | default list | toJson }}
          resources: {{ $provider.resources | default dict | toJson }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: home, mountPath: /home/toolgate }
            - { name: tmp, mountPath: /tmp }
            {{- range $volume, $secret := $mounted }}{{ if $secret }}
            - { name: {{ $volume }}, mountPath: /etc/toolgate/{{ $volume }}, readOnly: true }
            {{- end }}{{ end }}
            {{- with $provider.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - { name: home, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
        {{- range $volume, $secret := $mounted }}{{ if $secret }}
        - { name: {{ $volume }}, secret: { secretName: {{ $secret | quote }} } }
        {{- end }}{{ end }}
        {{- with $provider.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
{{- end }}
