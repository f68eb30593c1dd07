# shellcheck shell=sh
trap 'exit 0' TERM
# It only saves time, so its failure is not the pod's. Once it has ended, only this shell takes memory.
gpuop-nudge &
while true; do
  sleep 86400 &
  wait
done
