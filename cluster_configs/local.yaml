# Worker processes on this machine. Every port, the dashboard's too, is on 127.0.0.1.
# It uses TLS with a key made for the run, so other users of the machine cannot submit work.
# Threads are faster on one machine: use this to try a job as a cluster runs it, or to cap its memory.
version: 1
kind: local
workers: 2
threads_per_worker: 1
# memory_per_worker: 8GB     # default: an equal share of the machine
# dashboard_port: 8787       # needs the extra "dashboard"
