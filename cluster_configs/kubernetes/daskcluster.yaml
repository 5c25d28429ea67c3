# A cluster that stays up, for ../../pipelines/schedules/cronjob.yaml. It needs the image and secrets of daskjob.yaml.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: gum-dask
spec:
  scheduler:
    spec:
      volumes: &volumes
        - {name: tls, secret: {secretName: gum-dask-tls}}
      containers:
        - name: scheduler
          image: &image gum-dask:0.1.0
          args: [dask, scheduler, --host, 0.0.0.0, --port, "8786", --protocol, tls, --no-dashboard,
                 --tls-ca-file, /tls/ca.crt, --tls-cert, /tls/tls.crt, --tls-key, /tls/tls.key]
          # To lower replicas, the operator must get an answer on http-dashboard. That has no TLS, so it serves only /health.
          env:
            - {name: DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES, value: "['distributed.http.health']"}
          envFrom: &storage
            - secretRef: {name: gum-dask-storage}
          volumeMounts: &mounts
            - {name: tls, mountPath: /tls, readOnly: true}
          ports:
            - {name: tcp-comm, containerPort: 8786}
            - {name: http-dashboard, containerPort: 8787}
          readinessProbe:
            tcpSocket: {port: tcp-comm}
          resources:
            requests: {cpu: "1", memory: 2Gi}
    service:
      type: ClusterIP
      selector: {dask.org/cluster-name: gum-dask, dask.org/component: scheduler}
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
          env:   # the operator would put a tcp:// address here
            - {name: DASK_SCHEDULER_ADDRESS, value: "tls://gum-dask-scheduler:8786"}
          envFrom: *storage
          volumeMounts: *mounts
          resources:
            requests: {cpu: "4", memory: 8Gi}
            limits: {memory: 8Gi}
