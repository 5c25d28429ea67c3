# Every night at 02:30 UTC, on the cluster of ../../cluster_configs/kubernetes/daskcluster.yaml.
# Without --cluster and the address, the work runs on the threads of this pod instead.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: gum-dask-segments
spec:
  schedule: "30 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2   # a new attempt resumes at the step that failed
      activeDeadlineSeconds: 14400
      template:
        spec:
          restartPolicy: Never
          volumes:
            - {name: tls, secret: {secretName: gum-dask-tls}}
          containers:
            - name: job
              image: gum-dask:0.1.0
              args: [gum-dask, run, pipelines/nightly-segments.toml, --set, out=$(GUM_OUT)/segments,
                     --cluster, cluster_configs/kubernetes.yaml]
              env:
                - {name: DASK_SCHEDULER_ADDRESS, value: "tls://gum-dask-scheduler:8786"}
              envFrom:
                - secretRef: {name: gum-dask-storage}
              volumeMounts:
                - {name: tls, mountPath: /tls, readOnly: true}
              resources:
                requests: {cpu: "1", memory: 2Gi}
