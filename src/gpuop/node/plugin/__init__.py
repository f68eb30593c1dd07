"""nvidia-device-plugin: offers a node's GPUs to the kubelet."""
