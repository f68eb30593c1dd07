# shellcheck shell=sh
trap 'exit 143' TERM
echo "waiting for the driver's sources and kernel module"
until [ -d /run/nvidia/driver/usr/src ] && grep -qs '^nvidia ' /proc/modules; do sleep 1; done
exec "$@"
