"""Whether a session's calls have the user's consent on this machine, and giving it."""

from kerneltui.engine.configuration import own_settings
from kerneltui.engine.consent import Consent
from kerneltui.engine.grants import Grants
from kerneltui.records.errors import UserError
from kerneltui.store.session import Session


def check_trusted(session: Session, spec: str) -> None:
    """The message lists all that `trust_session` would grant, so that nothing is granted unseen."""
    if Grants.to_call(spec, session.settings).beyond(_granted(session)):
        wishes = "; ".join(_asked(session).beyond(_granted(session)))
        raise UserError(
            f"This session would {wishes}. You have not agreed to that for this folder on this "
            "machine. If you do, run `kerneltui trust SESSION`, and resume."
        )


def trust_session(session: Session) -> list[str]:
    """Returns what it may now do that it could not before."""
    wishes = _asked(session).beyond(_granted(session))
    _consent(session).grant(_asked(session))
    return wishes


def distrust_session(session: Session) -> None:
    _consent(session).withdraw_grants()


def _asked(session: Session) -> Grants:
    return Grants.of(session.settings, *(call.model for call in session.pending_calls.values()))


def _granted(session: Session) -> Grants:
    return _consent(session).grants | Grants.of(own_settings())


def _consent(session: Session) -> Consent:
    return Consent(session.origin.id, session.folder)
