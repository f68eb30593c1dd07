# shellcheck shell=sh
exec nvidia-toolkit
