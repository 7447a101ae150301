"""How the service is configured. `einplan serve` holds the defaults and the help."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Settings:
    host: str
    port: int
    data_dir: Path
    workers: int
    cluster: str | None
    max_seconds: float
    memory_limit_bytes: int | None
    max_queue: int
    max_operands: int
    max_body_bytes: int
    max_upload_bytes: int
    max_unpacked_bytes: int
    max_stored_bytes: int
    grace_seconds: int
    allow_host: list[str] | None
    no_auth: bool
    machine_bytes: int  # of the machine or the container, whichever has less
    token: str | None = field(repr=False)
