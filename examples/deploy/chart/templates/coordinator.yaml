apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name | quote }}
spec:
  selector:
    {{- include "aiomr.labels" . | nindent 4 }}
    app.kubernetes.io/component: coordinator
  ports:
    - {name: aiomr, port: 7460}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}-coordinator
spec:
  replicas: 1
  serviceName: {{ .Release.Name | quote }}
  selector:
    matchLabels:
      {{- include "aiomr.labels" . | nindent 6 }}
      app.kubernetes.io/component: coordinator
  template:
    metadata:
      labels:
        {{- include "aiomr.labels" . | nindent 8 }}
        app.kubernetes.io/component: coordinator
    spec:
      {{- include "aiomr.pod" . | nindent 6 }}
      containers:
        - name: coordinator
          {{- include "aiomr.container" . | nindent 10 }}
          command: [aiomr, coordinator, "--listen=0.0.0.0:7460"]
          env:
            {{- include "aiomr.env" . | nindent 12 }}
          ports:
            - {name: aiomr, containerPort: 7460}
          resources:
            requests: {cpu: {{ .Values.coordinator.cpu | quote }}}
            limits: {memory: {{ .Values.coordinator.memory | quote }}}
  volumeClaimTemplates:
    {{- include "aiomr.claim" .Values.coordinator | nindent 4 }}
