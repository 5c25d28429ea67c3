# For a command that runs in a pod, beside a cluster of the Dask operator: see the manifests in kubernetes/.
# They mount the secret gum-dask-tls at /tls, and set the address.
version: 1
kind: existing
address: "{env:DASK_SCHEDULER_ADDRESS}"
tls:
  ca_file: /tls/ca.crt
  cert: /tls/tls.crt
  key: /tls/tls.key
least_workers: 1
wait_seconds: 900     # time for new nodes to start and pull the image
