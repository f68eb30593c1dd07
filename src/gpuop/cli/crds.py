import sys


def crds() -> None:
    """Print the CustomResourceDefinitions."""
    from gpuop.model.crds import custom_resource_definitions
    from gpuop.model.yaml_text import dump_documents

    sys.stdout.write(dump_documents(custom_resource_definitions()))
