# shellcheck shell=sh
# Only a host driver has clients on the host.
export WITH_SHUTDOWN_HOST_GPU_CLIENTS="${WITH_SHUTDOWN_HOST_GPU_CLIENTS:-${IS_HOST_DRIVER:-false}}"
exec nvidia-mig-manager "$@"
