#!/bin/sh
# A stand-in for OpenSandbox's bootstrap.sh. Starts execd, and ends when the entrypoint does.
"$EXECD" &
trap 'exit 143' TERM
"$@" &
wait $!
