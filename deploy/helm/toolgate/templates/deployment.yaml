{{- $generated := include "toolgate.secret" . }}
{{- $scheme := empty .Values.tlsSecret | ternary "HTTP" "HTTPS" }}
{{- $mounted := dict "settings" $generated "tls" .Values.tlsSecret "etcd-ca" .Values.etcd.caSecret "etcd-cert" .Values.etcd.certSecret }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "toolgate.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels:
      {{- include "toolgate.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "toolgate.selector" . | nindent 8 }}
      annotations:
        checksum/settings: {{ include "toolgate.settings" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      automountServiceAccountToken: false
      # A Service named toolgate would otherwise set TOOLGATE_ variables.
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "toolgate.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: toolgate
          image: {{ .Values.image | quote }}
          args:
            - serve
            - --config=/etc/toolgate/settings/toolgate.toml
            - --data-dir=/data
            - {{ .Values.ipv6 | ternary "--listen=[::]:7400" "--listen=0.0.0.0:7400" }}
            - {{ .Values.ipv6 | ternary "--advertise=[$(POD_IP)]:7400" "--advertise=$(POD_IP):7400" }}
            - {{ join "," .Values.etcd.endpoints | print "--etcd=" | quote }}
            - {{ print "--etcd-prefix=" .Values.etcd.prefix | quote }}
            {{- with .Values.etcd.user }}
            - {{ print "--etcd-user=" . | quote }}
            {{- end }}
            {{- if .Values.etcd.caSecret }}
            - --etcd-ca-cert=/etc/toolgate/etcd-ca/ca.crt
            {{- end }}
            {{- if .Values.etcd.certSecret }}
            - --etcd-cert=/etc/toolgate/etcd-cert/tls.crt
            - --etcd-key=/etc/toolgate/etcd-cert/tls.key
            {{- end }}
            {{- if .Values.tlsSecret }}
            - --tls-cert=/etc/toolgate/tls/tls.crt
            - --tls-key=/etc/toolgate/tls/tls.key
            {{- end }}
          env:
            - name: POD_IP
              valueFrom: { fieldRef: { fieldPath: status.podIP } }
            - name: TOOLGATE_CLUSTER_SECRET
              valueFrom:
                secretKeyRef: { name: {{ .Values.existingSecret | default $generated | quote }}, key: cluster-secret }
            {{- if .Values.etcd.user }}
            - name: TOOLGATE_ETCD_PASSWORD
              valueFrom:
                secretKeyRef:
                  name: {{ required "etcd.user needs etcd.passwordSecret" .Values.etcd.passwordSecret | quote }}
                  key: password
            {{- end }}
            {{- with .Values.env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - { name: toolgate, containerPort: 7400 }
          readinessProbe:
            httpGet: { path: /readyz, port: toolgate, scheme: {{ $scheme }} }
            periodSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: { path: /healthz, port: toolgate, scheme: {{ $scheme }} }
            periodSeconds: 10
            timeoutSeconds: 6
          lifecycle:
            preStop:
              exec: { command: [sleep, {{ .Values.preStopSeconds | quote }}] }
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tmp, mountPath: /var/tmp }
            {{- range $volume, $secret := $mounted }}{{ if $secret }}
            - { name: {{ $volume }}, mountPath: /etc/toolgate/{{ $volume }}, readOnly: true }
            {{- end }}{{ end }}
            - { name: data, mountPath: /data }
      volumes:
        - { name: tmp, emptyDir: {} }
        {{- range $volume, $secret := $mounted }}{{ if $secret }}
        - { name: {{ $volume }}, secret: { secretName: {{ $secret | quote }} } }
        {{- end }}{{ end }}
        # Outlives a restart of the container, so that the calls which a failing database missed become gaps.
        - { name: data, emptyDir: {} }
