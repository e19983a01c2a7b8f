"""The process that `hub_download` starts. It prints one byte count per line.

Usage: hub_worker.py size|download REPOSITORY FILENAME...
"""

import signal
import sys
from typing import Any

from huggingface_hub import hf_hub_download
from tqdm import tqdm


class _ProgressPrinter(tqdm):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options | {"disable": True})

    def update(self, byte_count: float | None = 1) -> None:
        print(byte_count, flush=True)

    # With this method, Xet reports its network bytes here, and does not create a second bar.
    def update_transfer(self, *_: Any, **__: Any) -> None: ...

    set_postfix_str = set_transfer_postfix_str = update_transfer


def main(mode: str, repository: str, *filenames: str) -> None:
    # On KeyboardInterrupt, huggingface_hub stops Xet and deletes its partial file.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for filename in filenames:
        if mode == "size":
            file = hf_hub_download(repository, filename, dry_run=True)
            print(file.will_download * (file.file_size or 0), flush=True)
        else:
            hf_hub_download(repository, filename, tqdm_class=_ProgressPrinter)


if __name__ == "__main__":
    main(*sys.argv[1:])
