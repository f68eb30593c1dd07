# shellcheck shell=sh
trap 'exit 143' TERM
directory=/run/nvidia/validations
echo "waiting for the vGPU manager: $directory/vgpu-manager-ready"
until [ -f "$directory/vgpu-manager-ready" ] || [ -f "$directory/host-vgpu-manager-ready" ]; do sleep 1; done
