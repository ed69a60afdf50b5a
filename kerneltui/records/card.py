"""A device as plans, prompts and floors see it."""

from kerneltui.records.base import Record


class Card(Record):
    """A GPU or the emulator, with its limits and its measured rates."""

    name: str
    emulated: bool = False
    capability: int  # 90 for sm_90
    sm_count: int
    shared_max: int  # bytes of shared memory that one block can have
    l2_bytes: int = 0
    memory_bytes: int = 0
    copy_gbps: float | None = None  # measured; bytes read plus bytes written
    matmul_tflops: dict[str, float] = {}  # measured, by precision class

    @property
    def label(self) -> str:
        return f"cpu ({self.name})" if self.emulated else f"cuda ({self.name})"


EMULATOR = Card(name="emulated", emulated=True, capability=90, sm_count=4, shared_max=232448)

# What `--for-gpu` can name. Where a GPU has several forms, this is the SXM one.
KNOWN_GPUS = {
    name: Card(name=name, capability=sm, sm_count=sms, shared_max=kb << 10, l2_bytes=mb << 20)
    for name, sm, sms, kb, mb in (
        ("T4", 75, 40, 64, 4),
        ("A100", 80, 108, 163, 40),
        ("A10", 86, 72, 99, 6),
        ("RTX3090", 86, 82, 99, 6),
        ("L4", 89, 58, 99, 48),
        ("L40S", 89, 142, 99, 96),
        ("RTX4090", 89, 128, 99, 72),
        ("H100", 90, 132, 227, 50),
        ("H200", 90, 132, 227, 50),
        ("B200", 100, 148, 227, 126),
        ("RTX5090", 120, 170, 99, 96),
    )
}

# Candidates are compiled for this card until their session has met or been told of another.
ASSUMED_GPU = Card(name="no card yet", capability=90, sm_count=132, shared_max=232448)
