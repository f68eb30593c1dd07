# shellcheck shell=sh
trap 'exit 143' TERM
nvidia-validator &
wait $! || exit
