# shellcheck shell=sh
exec gpu-feature-discovery "$@"
