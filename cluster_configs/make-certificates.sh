#!/bin/sh
# Usage: make-certificates.sh FOLDER
# It needs OpenSSL 3 or later.
# Writes ca.crt, and tls.crt with tls.key for the scheduler, the workers and the clients. They last a year.
# Dask admits anyone with a certificate from the authority and checks no host names, so each cluster needs an
# authority of its own. Its key is thrown away here: to renew or revoke, run this again and restart the cluster.
set -eu
case $(openssl version) in
    "OpenSSL "[3-9]*) ;;
    *) echo "This needs OpenSSL 3 or later, but the PATH has $(openssl version)." >&2; exit 2 ;;
esac
umask 077
mkdir -p "${1:?Name the folder to write to}"
cd "$1"
trap 'rm -f ca.key' EXIT

new_certificate() {
    openssl req -x509 -days 365 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 "$@"
}
new_certificate -subj "/CN=gum-dask authority" -keyout ca.key -out ca.crt
new_certificate -subj "/CN=gum-dask" -keyout tls.key -out tls.crt -CA ca.crt -CAkey ca.key \
    -addext "basicConstraints=critical,CA:FALSE"
