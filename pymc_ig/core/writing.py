"""Write a file whole or not at all."""

import os
import shutil
from os import PathLike
from pathlib import Path
from uuid import uuid4


def write_atomically(path: str | PathLike[str], text: str) -> None:
    """Write UTF-8 text beside `path`, then rename it, so that a failure leaves the old file.

    A link is followed, and an old file's permissions are kept. What UTF-8 cannot hold, such as a
    byte of a Latin-1 file name, is written as an escape.
    """
    content = text.encode("utf-8", "backslashreplace")
    path = Path(path)
    if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
        path.write_bytes(content)
        return
    target = path.resolve()
    draft = target.with_name(f".{uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                target.open("ab").close()  # a rename alone would overwrite a read-only file
                shutil.copymode(target, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error  # not the draft's name
    finally:
        draft.unlink(missing_ok=True)
