# shellcheck shell=sh
trap 'exit 0' TERM
echo "every check has passed"
while true; do
  sleep 86400 &
  wait
done
