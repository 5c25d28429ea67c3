# A scheduler that is already running, reached over TLS. make-certificates.sh writes the three files.
version: 1
kind: existing
address: "{env:DASK_SCHEDULER_ADDRESS}"     # such as tls://scheduler.example.org:8786
tls:
  ca_file: "{env:GUM_TLS}/ca.crt"
  cert: "{env:GUM_TLS}/tls.crt"
  key: "{env:GUM_TLS}/tls.key"
least_workers: 1
wait_seconds: 300
