class SandboxError(Exception):
    pass
