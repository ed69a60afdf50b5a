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

# Candidates are compiled for this card until their session has met a real one.
ASSUMED_GPU = Card(name="no card yet", capability=90, sm_count=132, shared_max=232448)
