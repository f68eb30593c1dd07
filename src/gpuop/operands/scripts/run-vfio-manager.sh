# shellcheck shell=sh
trap 'exit 0' TERM
vfio-manage bind "$@" || exit
while true; do
  sleep 86400 &
  wait
done
