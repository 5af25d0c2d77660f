"""A SecretFlow device: write `Device(cluster_def)` in place of `sf.SPU(cluster_def)`."""

from spu_kernels.secretflow.device import Device

__all__ = ["Device"]
