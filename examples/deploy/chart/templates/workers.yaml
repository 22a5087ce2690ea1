apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}-worker
spec:
  replicas: {{ .Values.workers.replicas }}
  podManagementPolicy: Parallel
  serviceName: {{ .Release.Name }}-worker
  selector:
    matchLabels:
      {{- include "aiomr.labels" . | nindent 6 }}
      app.kubernetes.io/component: worker
  template:
    metadata:
      labels:
        {{- include "aiomr.labels" . | nindent 8 }}
        app.kubernetes.io/component: worker
    spec:
      {{- include "aiomr.pod" . | nindent 6 }}
      # SIGTERM drains a worker, which gives its running tasks up to 300 s.
      terminationGracePeriodSeconds: 360
      containers:
        - name: worker
          {{- include "aiomr.container" . | nindent 10 }}
          command:
            - aiomr
            - worker
            - --connect={{ .Release.Name }}
            - --advertise=$(POD_IP):7462
            - --slots={{ .Values.workers.cores }}
            # At its limit the kernel may kill the whole container, so the worker kills a task at 85% of it.
            - --max-memory={{ mul .Values.workers.memoryGiB 870 }}MiB
          env:
            {{- include "aiomr.env" . | nindent 12 }}
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: aiomr, containerPort: 7462}
          resources:
            limits:
              cpu: {{ .Values.workers.cores | quote }}
              memory: {{ .Values.workers.memoryGiB }}Gi
  volumeClaimTemplates:
    {{- include "aiomr.claim" .Values.workers | nindent 4 }}
---
# So that maintenance drains one worker at a time, and the store keeps enough copies of each chunk.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name }}-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "aiomr.labels" . | nindent 6 }}
      app.kubernetes.io/component: worker
