{{- define "aiomr.labels" -}}
app.kubernetes.io/name: aiomr
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* What the pods of both daemons have. */}}
{{- define "aiomr.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
volumes:
  - {name: tmp, emptyDir: {}}
  - name: key
    secret: {secretName: {{ .Values.keySecret | quote }}, defaultMode: 0440}
{{- end }}

{{/* What their containers have. Each listens on a port that is called aiomr. */}}
{{- define "aiomr.container" -}}
image: {{ required "Set image to one that you have built from examples/deploy/Dockerfile." .Values.image | quote }}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
volumeMounts:
  - {name: state, mountPath: /var/lib/aiomr}
  - {name: tmp, mountPath: /tmp}
  - {name: key, mountPath: /run/secrets/aiomr, readOnly: true}
# A worker listens only once it has reached the coordinator, which may take a while to be scheduled.
startupProbe:
  tcpSocket: {port: aiomr}
  periodSeconds: 2
  failureThreshold: 300
readinessProbe:
  tcpSocket: {port: aiomr}
livenessProbe:
  tcpSocket: {port: aiomr}
  failureThreshold: 6
{{- end }}

{{- define "aiomr.env" -}}
- {name: AIOMR_HOME, value: /var/lib/aiomr}
- {name: AIOMR_KEY, value: /run/secrets/aiomr/cluster.pem}
{{- end }}

{{- define "aiomr.claim" -}}
- metadata: {name: state}
  spec:
    accessModes: [ReadWriteOnce]
    resources:
      requests: {storage: {{ .storage | quote }}}
{{- end }}
