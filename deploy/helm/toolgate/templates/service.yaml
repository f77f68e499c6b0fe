apiVersion: v1
kind: Service
metadata:
  {{- include "toolgate.metadata" . | nindent 2 }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "toolgate.selector" . | nindent 4 }}
  ports:
    - { name: toolgate, port: {{ .Values.service.port }}, targetPort: toolgate }
