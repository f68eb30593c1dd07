"""What we keep of the user's ConfigMaps."""

import json
from dataclasses import dataclass
from typing import Self

from gpuop.model.names import Manifest, fingerprint


@dataclass(frozen=True, slots=True)
class ConfigMap:
    keys: tuple[str, ...]
    digest: str

    @classmethod
    def from_manifest(cls, manifest: Manifest) -> Self:
        files = (manifest.get("data") or {}) | (manifest.get("binaryData") or {})
        return cls(tuple(sorted(files)), fingerprint(json.dumps(files, sort_keys=True)))
