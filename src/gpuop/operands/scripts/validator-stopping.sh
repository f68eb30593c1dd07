# shellcheck shell=sh
rm -f /run/nvidia/validations/*-ready
