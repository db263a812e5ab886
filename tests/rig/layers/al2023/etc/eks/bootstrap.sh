#!/bin/sh
record-call bootstrap.sh "$@"
echo "bootstrap.sh has been removed from AL2023: nodes join through nodeadm" >&2
exit 1
