"""Kubernetes' own pod types, as far as a policy passes them on."""

from typing import Literal, Self

from pydantic import Field, model_validator

from gpuop.model.fields import Block, EnvName, LabelKey, LabelValue, Quantity, Text
from gpuop.model.names import Manifest


class PodBlock(Block):
    def manifest(self) -> Manifest:
        return self.model_dump(by_alias=True, exclude_defaults=True)


class EnvVar(PodBlock):
    name: EnvName
    value: Text = ""


class Resources(PodBlock):
    limits: dict[LabelKey, Quantity] = {}
    requests: dict[LabelKey, Quantity] = {}


class Toleration(PodBlock):
    key: Text = ""
    operator: Literal["", "Exists", "Equal"] = ""
    value: LabelValue = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""
    toleration_seconds: int | None = None

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if self.operator == "Exists" and self.value:
            raise ValueError("operator Exists takes no value; remove the value or use Equal")
        if self.operator != "Exists" and not self.key:
            raise ValueError("a toleration without a key needs operator Exists")
        if self.toleration_seconds is not None and self.effect != "NoExecute":
            raise ValueError("tolerationSeconds needs effect NoExecute")
        return self


class SeLinuxOptions(PodBlock):
    level: Text = ""
    role: Text = ""
    type: Text = ""
    user: Text = ""


class SecurityProfile(PodBlock):
    type: Literal["Localhost", "RuntimeDefault", "Unconfined"]
    localhost_profile: Text | None = None


class Sysctl(PodBlock):
    name: Text
    value: Text


class WindowsOptions(PodBlock):
    gmsa_credential_spec: Text | None = None
    gmsa_credential_spec_name: Text | None = None
    host_process: bool | None = None
    run_as_user_name: Text | None = None


class PodSecurityContext(PodBlock):
    app_armor_profile: SecurityProfile | None = None
    fs_group: int | None = None
    fs_group_change_policy: Literal["OnRootMismatch", "Always"] | None = None
    run_as_group: int | None = None
    run_as_non_root: bool | None = None
    run_as_user: int | None = None
    se_linux_change_policy: Literal["Recursive", "MountOption"] | None = None
    se_linux_options: SeLinuxOptions | None = None
    seccomp_profile: SecurityProfile | None = None
    supplemental_groups: list[int] = []
    supplemental_groups_policy: Literal["Merge", "Strict"] | None = None
    sysctls: list[Sysctl] = []
    windows_options: WindowsOptions | None = None


class ProbeTiming(PodBlock):
    failure_threshold: int | None = Field(None, ge=0)
    initial_delay_seconds: int | None = Field(None, ge=0)
    period_seconds: int | None = Field(None, ge=0)
    success_threshold: int | None = Field(None, ge=0)
    timeout_seconds: int | None = Field(None, ge=0)
