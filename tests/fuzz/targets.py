from tests.fuzz import configs, input_files, node_files

TARGETS = input_files.TARGETS | configs.TARGETS | node_files.TARGETS
