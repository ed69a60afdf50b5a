"""Where settings come from, and the trust that those of a folder or a copied session need.

Flags win over the environment, that over the folder's file, and that over the user's own file.
"""

import difflib
import json
import os
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from kerneltui.device.select import check_spelling
from kerneltui.engine.budget import capped, with_default_cap
from kerneltui.engine.consent import CPU, Consent, Grants
from kerneltui.judge.cluster.address import check_address, cluster_of
from kerneltui.llm.endpoint import HOSTED, LOCAL, check_servers
from kerneltui.llm.specs import NONE, check_spec, default_specs
from kerneltui.records.base import digest
from kerneltui.records.errors import UserError
from kerneltui.records.files import decode, write_whole
from kerneltui.records.paths import config_dir, data_dir
from kerneltui.records.settings import Settings
from kerneltui.records.text import plain_rule
from kerneltui.store.session import Session

FILE_NAME = "kerneltui.toml"
_FLAGS = {"models": "--model", "prices": "--price", "servers": "--server"}
_ENTRY_FORMS = {
    "prices": "SPEC=INPUT,OUTPUT in dollars for a million tokens, such as local:my-model=5,25",
    "servers": "NAME=URL, such as mine=http://localhost:8080/v1",
}
_OFF = "off"
_OWN_CLUSTER = "auto"  # the one that this machine is part of


def load_settings(flags: Mapping[str, Any] | None = None) -> Settings:
    """The settings for a new search. `flags` holds fields of Settings; None means not given."""
    given = {name: value for name, value in (flags or {}).items() if value is not None}
    file = _read_file(Path(FILE_NAME))
    settings = _layered(file, given)
    if file:
        _check_file(file, _wishes(settings, _layered({}, given)))
    named = {name for spec in settings.models for name in (spec, spec.partition(":")[0])}
    if strays := _table("prices", given.get("prices", {}), "").keys() - named:
        raise UserError(f"--price names {min(strays)}, which is not one of this search's models.")
    return _usable(settings, given)


def own_settings() -> Settings:
    """What the user's own file and environment say."""
    return _layered({}, {})


def team_bank(flag: str | None = None) -> Path | None:
    """The team's folder, for a command that starts no search."""
    file, given = _read_file(Path(FILE_NAME)), {} if flag is None else {"team_bank": flag}
    settings, without = _layered(file, given), _layered({}, given)
    _check_file(
        file, _wishes(without.model_copy(update={"team_bank": settings.team_bank}), without)
    )
    return Path(settings.team_bank) if settings.team_bank else None


def trusted_team_bank(session: Session) -> Path | None:
    """A session that was copied from elsewhere may name any folder."""
    folder = session.settings.team_bank
    return Path(folder) if folder and folder in _granted(session).team_banks else None


def with_whole_paths(changes: Mapping[str, Any], start: Path = Path()) -> dict[str, Any]:
    """A relative folder means another one wherever it is read, so it is settled at once."""
    whole = dict(changes)
    for key in whole.keys() & {"team_bank", "team-bank"}:
        if isinstance(folder := whole[key], str | os.PathLike) and folder not in ("", _OFF):
            whole[key] = os.path.abspath(start / os.path.expanduser(folder))  # noqa: PTH100, PTH111
    return whole


def grants_in(changes: Mapping[str, Any]) -> Grants:
    """What the user agrees to by giving these settings. Bad ones are refused by the engine."""
    try:
        return Grants.of(with_default_cap(_merged(Settings(), changes, "")))
    except UserError:
        return Grants()


def trust_file() -> list[str]:
    """Trust this folder's file until a value in it changes. Returns what it may now do."""
    if not Path(FILE_NAME).is_file():
        raise UserError(f"There is no {FILE_NAME} in this folder. To trust a session, name it.")
    file = _read_file(Path(FILE_NAME))
    wishes = _wishes(_layered(file, {}), own_settings())
    write_whole(_trust_path(), _fingerprint(file))
    return wishes


def distrust_file() -> None:
    _trust_path().unlink(missing_ok=True)


def changed(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    """The settings of a search that is under way, with the user's changes."""
    settings = _merged(settings, changes, "")
    if changes.keys() & {"models", "base_url", "servers", "strategy"}:
        return _usable(settings, changes)
    return capped(settings)


def _layered(folders_file: Mapping[str, Any], flags: Mapping[str, Any]) -> Settings:
    own_file = config_dir() / FILE_NAME
    settings = _merged(Settings(models=default_specs()), _read_file(own_file), f" in {own_file}")
    settings = _merged(settings, folders_file, f" in {FILE_NAME}")
    for name in Settings.model_fields:
        variable = f"KERNELTUI_{name.upper()}"
        if value := os.environ.get(variable):
            settings = _merged(settings, {name: value}, f" in ${variable}")
    return _merged(settings, flags, "")


def _wishes(with_file: Settings, without: Settings) -> list[str]:
    """What the folder's file changes that is the user's to choose."""
    wishes = Grants.of(with_default_cap(with_file)).beyond(Grants.of(with_default_cap(without)))
    if with_file.device == CPU != without.device:
        wishes.append("run model-written code on the emulator")
    if cluster_of(with_file.ray) not in (None, _OWN_CLUSTER, cluster_of(without.ray)):
        wishes.append(
            f"send your code to the Ray cluster {with_file.ray}, which can run its own here"
        )
    return wishes


def _check_file(file: Mapping[str, Any], wishes: list[str]) -> None:
    if wishes and not _is_trusted(file):
        raise UserError(
            f"{FILE_NAME} in this folder would {'; '.join(wishes)}. It may have come with someone "
            "else's code, so that needs your consent. If you agree, run `kerneltui trust`."
        )


def _is_trusted(file: Mapping[str, Any]) -> bool:
    with suppress(OSError):
        return _trust_path().read_bytes() == _fingerprint(file).encode()
    return False


def _trust_path() -> Path:
    return data_dir() / "trusted" / digest(bytes(Path.cwd()))


def _fingerprint(file: Mapping[str, Any]) -> str:
    return digest(json.dumps(file, sort_keys=True, default=str))


def _usable(settings: Settings, flags: Mapping[str, Any]) -> Settings:
    if not settings.models or (NONE in settings.models and len(set(settings.models)) > 1):
        raise UserError("Give one or more models, or `none` alone.")
    if flags.get("base_url"):
        _check_served(settings.models, "--base-url", LOCAL)
    for name in _table("servers", flags.get("servers", {}), ""):
        _check_served(settings.models, f"--server {name}", name)
    for spec in settings.models:
        check_spec(spec, settings)
    if settings.strategy == "sequential" and NONE in settings.models:
        raise UserError("--strategy sequential needs a model to revise the kernel. Add --model.")
    return capped(settings)


def _check_served(models: tuple[str, ...], flag: str, server: str) -> None:
    """Whoever names their own server must not have their prompts go to a hosted one instead."""
    providers = [spec.partition(":")[0] for spec in models]
    if server not in providers and (hosted := [name for name in providers if name in HOSTED]):
        raise UserError(
            f"{flag} is for --model {server}:NAME, and this search would call {hosted[0]} "
            f"instead. Name your server's model that way, or set {HOSTED[hosted[0]].url_variable}."
        )


def _merged(settings: Settings, changes: Mapping[str, Any], where: str) -> Settings:
    values = settings.model_dump()
    for key, value in with_whole_paths(changes).items():
        name = key.replace("-", "_")
        if name not in values:
            near = difflib.get_close_matches(name, values, n=1)
            fix = f"Did you mean '{near[0]}'?" if near else f"They are: {', '.join(values)}."
            raise UserError(f"'{key}'{where} is not a setting. {fix}")
        if name == "models" and isinstance(value, str):
            value = [spec.strip() for spec in value.split(",")]
        elif name == "team_bank" and value in ("", _OFF):
            value = None
        elif name in _ENTRY_FORMS:
            value = values[name] | _table(name, value, where)
        values[name] = value
    try:
        merged = Settings.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        name, rule = str(fault["loc"][0]), plain_rule(fault["msg"])
        given = f"{name}{where}" if where else _flag(name)
        raise UserError(f"Bad value for {given}: {rule}.") from None
    check_servers(merged)
    check_spelling(merged.device)
    if merged.ray:
        check_address(merged.ray)
    return merged


def _flag(name: str) -> str:
    return _FLAGS.get(name, f"--{name.replace('_', '-')}")


def _table(name: str, value: object, where: str) -> dict[str, Any]:
    """A table, or its entries as KEY=VALUE, in a list or between semicolons."""
    if isinstance(value, Mapping):
        return dict(value)
    table: dict[str, Any] = {}
    for entry in map(str, value if isinstance(value, list | tuple) else str(value).split(";")):
        # A command can hold an equals sign, and so can an address.
        key, _, item = entry.rpartition("=") if name == "prices" else entry.partition("=")
        if not (key.strip() and item) or (name == "prices" and item.count(",") != 1):
            given = f"{name}{where}" if where else _flag(name)
            raise UserError(f"Bad value for {given}: write {_ENTRY_FORMS[name]}.")
        table[key.strip()] = item.split(",") if name == "prices" else item.strip()
    return table


def _read_file(path: Path) -> dict[str, Any]:
    try:
        return with_whole_paths(tomllib.loads(decode(path.read_bytes(), path)), path.parent)
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read the settings in {path}: {error}") from None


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
    wishes = untrusted(session)
    _consent(session).grant(_asked(session))
    return wishes


def untrusted(session: Session) -> list[str]:
    """What its settings ask for beyond what the user has agreed to on this machine."""
    return _asked(session).beyond(_granted(session))


def _asked(session: Session) -> Grants:
    return Grants.of(session.settings, *(call.model for call in session.pending_calls.values()))


def _granted(session: Session) -> Grants:
    return _consent(session).grants | Grants.of(own_settings())


def _consent(session: Session) -> Consent:
    return Consent(session.origin.id, session.folder)
