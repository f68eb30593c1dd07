# shellcheck shell=sh
trap 'exit 143' TERM
ready=/run/nvidia/validations/toolkit-ready
[ -f "$ready" ] || echo "waiting for the container toolkit: $ready"
# Not every sleep takes fractions.
until [ -f "$ready" ]; do sleep 0.2 2>/dev/null || sleep 1; done
