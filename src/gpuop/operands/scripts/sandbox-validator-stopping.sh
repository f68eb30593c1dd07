# shellcheck shell=sh
rm -f /run/nvidia/validations/*-ready /run/nvidia/validations/workload-type
