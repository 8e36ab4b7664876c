#!/usr/bin/env bash
# Makes a CA and a certificate for development: certs/dev.sh DIRECTORY [DNS-NAME…]
set -euo pipefail
mkdir -p "${1:?usage: certs/dev.sh DIRECTORY [DNS-NAME…]}"
cd "$1"
shift
for file in ca.crt tls.crt tls.key; do
  [[ ! -e $file ]] || { echo "$PWD/$file exists; move it away" >&2 && exit 1; }
done

names=IP:127.0.0.1,DNS:localhost
for name; do names+=,DNS:$name; done
new=(req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365)
ca_key=$(mktemp)
trap 'rm "$ca_key"' EXIT
openssl "${new[@]}" -keyout "$ca_key" -out ca.crt -subj "/CN=sandgate development CA" \
  -addext keyUsage=critical,keyCertSign
openssl "${new[@]}" -keyout tls.key -out tls.crt -subj /CN=sandgate -CA ca.crt -CAkey "$ca_key" \
  -addext "subjectAltName=$names" -addext basicConstraints=critical,CA:FALSE
