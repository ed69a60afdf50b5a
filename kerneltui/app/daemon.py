"""The detached engine's process. Its output goes to the session's engine.log."""

import logging
import sys
import traceback
from contextlib import suppress
from pathlib import Path

from kerneltui.records.errors import UserError
from kerneltui.records.search import State, Status
from kerneltui.records.text import redact
from kerneltui.store.folder import LOG_NAME, is_session
from kerneltui.store.lease import Lease, LeaseHeld
from kerneltui.store.session import Session


class _Redacting(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record))


def main(folder: Path) -> int:
    handler = logging.StreamHandler()
    handler.setFormatter(_Redacting("%(asctime)s %(name)s: %(message)s"))
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    try:
        with Lease(folder, background=True):
            if is_session(folder):
                with Session(folder, writable=True) as session:
                    _serve(session)
            else:
                from kerneltui.app.suite import resume_suite

                resume_suite(folder)
    except LeaseHeld:
        return 0  # another was started at the same moment
    except UserError as error:
        print(redact(str(error)), file=sys.stderr)
        return 2
    except Exception:
        print(redact(traceback.format_exc()), file=sys.stderr)
        return 1
    return 0


def _serve(session: Session) -> None:
    # Imported with the lease held, so that whoever started this need not wait for it.
    from kerneltui.app.run import engine_for
    from kerneltui.engine.engine import WORKBENCH, run_engine

    try:
        run_engine(lambda: engine_for(session, WORKBENCH))
    except UserError:
        raise
    except Exception as error:
        reason = f"The engine failed ({type(error).__name__}: {error}). See {LOG_NAME}, and resume."
        with suppress(UserError):
            session.write(Status(state=State.STOPPED, reason=reason))
        raise


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
