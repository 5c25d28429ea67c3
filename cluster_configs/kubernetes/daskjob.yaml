# One run on a cluster of its own, which the Dask operator removes when the command ends.
# It needs the image of ../Dockerfile, and two secrets:
#   ../make-certificates.sh tls && kubectl create secret generic gum-dask-tls --from-file=tls
#   kubectl create secret generic gum-dask-storage --from-env-file=FILE
# where FILE sets GUM_OUT=s3://bucket/prefix and the store's credentials (AWS_ACCESS_KEY_ID and so on).
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: gum-dask-job
spec:
  job:
    spec:
      restartPolicy: Never
      volumes: &volumes
        - {name: tls, secret: {secretName: gum-dask-tls}}
      containers:
        - name: job
          image: &image gum-dask:0.1.0
          args: [gum-dask, run, pipelines/nightly-segments.toml, --set, out=$(GUM_OUT)/segments,
                 --cluster, cluster_configs/kubernetes.yaml]
          env: &address   # the operator would put a tcp:// address here
            - {name: DASK_SCHEDULER_ADDRESS, value: "tls://gum-dask-job-scheduler:8786"}
          envFrom: &storage
            - secretRef: {name: gum-dask-storage}
          volumeMounts: &mounts
            - {name: tls, mountPath: /tls, readOnly: true}
          resources:
            requests: {cpu: "1", memory: 2Gi}
  cluster:
    spec:
      scheduler:
        spec:
          volumes: *volumes
          containers:
            - name: scheduler
              image: *image
              args: [dask, scheduler, --host, 0.0.0.0, --port, "8786", --protocol, tls, --no-dashboard,
                     --tls-ca-file, /tls/ca.crt, --tls-cert, /tls/tls.crt, --tls-key, /tls/tls.key]
              # To lower replicas, the operator must get an answer on http-dashboard. That has no TLS, so it serves only /health.
              env:
                - {name: DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES, value: "['distributed.http.health']"}
              envFrom: *storage
              volumeMounts: *mounts
              ports:
                - {name: tcp-comm, containerPort: 8786}
                - {name: http-dashboard, containerPort: 8787}
              readinessProbe:
                tcpSocket: {port: tcp-comm}
              resources:
                requests: {cpu: "1", memory: 2Gi}
        service:
          type: ClusterIP
          selector: {dask.org/cluster-name: gum-dask-job, dask.org/component: scheduler}
          ports:
            - {name: tcp-comm, protocol: TCP, port: 8786, targetPort: tcp-comm}
            - {name: http-dashboard, protocol: TCP, port: 8787, targetPort: http-dashboard}
      worker:
        replicas: 2
        spec:
          volumes: *volumes
          containers:
            - name: worker
              image: *image
              args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "4", --memory-limit, 8GiB,
                     --dashboard-address, "127.0.0.1:0",
                     --tls-ca-file, /tls/ca.crt, --tls-cert, /tls/tls.crt, --tls-key, /tls/tls.key]
              env: *address
              envFrom: *storage
              volumeMounts: *mounts
              resources:
                requests: {cpu: "4", memory: 8Gi}
                limits: {memory: 8Gi}
