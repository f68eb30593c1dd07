# shellcheck shell=sh
trap 'exit 143' TERM
ready=/run/nvidia/validations/driver-ready
[ -f "$ready" ] || echo "waiting for the driver: $ready"
until [ -f "$ready" ]; do sleep 0.2 2>/dev/null || sleep 1; done
# Read as data, not sourced: a path in it may hold spaces or worse.
while IFS='=' read -r key value || [ -n "$key" ]; do
  case $key in
    '' | [0-9]* | *[!A-Za-z0-9_]*) ;;
    *) export "$key=$value" ;;
  esac
done <"$ready" || exit 1
