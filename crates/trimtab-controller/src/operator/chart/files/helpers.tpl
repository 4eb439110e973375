
{{- define "@CHART@.name" -}}
{{ .Values.fullnameOverride | default "@NAME@" }}
{{- end }}

{{- define "@CHART@.image" -}}
{{- $image := .Values.image -}}
{{ $image.repository }}
{{- if $image.digest }}@{{ $image.digest }}
{{- else if kindIs "string" $image.tag }}{{ with $image.tag }}:{{ . }}{{ end }}
{{- else if not (kindIs "invalid" $image.tag) }}:{{ int64 $image.tag }}
{{- end }}
{{- end }}

{{- define "@CHART@.labels" -}}
{{- $chart := printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | trunc 63 | trimAll "-_." -}}
{{ merge (dict "app.kubernetes.io/managed-by" .Release.Service "helm.sh/chart" $chart) .Values.commonLabels | toYaml }}
{{- end }}

{{- define "@CHART@.selector" -}}
app.kubernetes.io/name: "@CHART@"
app.kubernetes.io/instance: {{ include "@CHART@.name" . | quote }}
{{- end }}

{{- /* Takes a list: the root, the end of the object's name, and more labels. */}}
{{- define "@CHART@.metadata" -}}
{{- $root := index . 0 -}}
name: "{{ include "@CHART@.name" $root }}{{ index . 1 }}"
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "@CHART@.selector" $root | nindent 2 }}
  {{- merge (dict) (index . 2 | default dict) (include "@CHART@.labels" $root | fromYaml) | toYaml | nindent 2 }}
{{- with $root.Values.commonAnnotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
