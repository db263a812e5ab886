#!/bin/sh
# Holds later parts back until the agent has finished.
systemctl is-failed --quiet nodeprep.service || systemctl start nodeprep.service
test -e /run/nodeprep/ready
