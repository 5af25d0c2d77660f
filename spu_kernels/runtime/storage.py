"""Saving shared values, so that the parties always hold one whole save between them."""

import contextlib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

import hal
from hal.core.encoding import ring_of
from hal.ops.boundary import Saved, bits_layout
from protocols.errors import ConfigError, UnsupportedError
from protocols.ring import BIT
from spu_kernels.compiler.arrays import ArrayType, format_of, hal_dtype, hal_shape, is_complex, is_key
from spu_kernels.runtime import structure
from spu_kernels.runtime.engine import Engine, digest
from spu_kernels.runtime.error_bits import Evidence, Hazards
from spu_kernels.runtime.share_file import ADDITIVE, REPLICATED, ShareFile
from spu_kernels.runtime.shared import Shared

Admit = Callable[[Any, list[ArrayType]], None]  # is given a structure and the types of its leaves

_NONCE_BYTES = 16
_NO_SAVE = "-"
_ENCODINGS = {"ring": (64, 128), "fraction_bits": range(1, 64)}  # all of which a session of floats reads
_SAVE, _LOAD = {"operation": "save"}, {"operation": "load"}


def save(engine: Engine, value: Any, folder: Path) -> None:
    """Every party writes its new file beside the old one. Only when all have does any replace it."""
    files = _split(engine, value)
    _finish_interrupted_save(engine, folder)

    def abandon() -> None:
        for party in files:
            _remove(_pending(folder, party))

    # If a link fails instead, a peer may have heard that all had written, and so the files must stay.
    engine.poll(
        _SAVE, "write its shares", lambda party: _write(_pending(folder, party), files[party]), abandon
    )
    for party in files:
        _commit(folder, party)


def load(engine: Engine, folder: Path, like: Any, admit: Admit = lambda *_: None) -> Any:
    """Takes the save that every party holds and that at least one has committed, unless `admit` raises."""
    found: dict[str, dict[str, ShareFile]] = {}

    def look(party: str) -> str:
        pending = _read_if_whole(engine, _pending(folder, party), party)
        try:
            committed: ShareFile | None = _read(engine, _committed(folder, party), party)
        except ConfigError:
            if pending is None or _committed(folder, party).exists():
                raise
            committed = None
        found[party] = {file.save: file for file in (pending, committed) if file}
        return " ".join(file.save if file else _NO_SAVE for file in (committed, pending))

    held = {party: note.split(" ") for party, note in engine.poll(_LOAD, "read its shares", look).items()}
    committed = {party: saves[0] for party, saves in held.items()}
    for chosen in sorted(set(committed.values()) - {_NO_SAVE}):
        if all(chosen in saves for saves in held.values()):
            return _join(engine, {party: files[chosen] for party, files in found.items()}, like, admit)
    raise _different_saves(committed)


def description_in(folder: Path) -> bytes | None:
    """Of the value that is saved there, from whichever party's file is at hand."""
    for path in sorted(folder.glob(_committed(folder, "*").name)):
        with contextlib.suppress(OSError):
            return json.dumps(ShareFile.parse(path.read_bytes(), str(path)).value.get("structure")).encode()
    return None


def is_saved(folder: Path, party: str) -> bool:
    return _committed(folder, party).is_file()


def delete(folder: Path, party: str) -> None:
    for path in (_committed, _pending):
        path(folder, party).unlink(missing_ok=True)


def export_shares(engine: Engine, value: Any) -> dict[str, bytes]:
    """What `save` would write, for each party in this process."""
    return {party: b"".join(file.pieces()) for party, file in _split(engine, value).items()}


def import_shares(engine: Engine, data: Mapping[str, bytes], like: Any = None) -> Any:
    """The inverse of `export_shares`. The first party takes over the shares of any that is absent here."""
    files, absent = {}, sorted(data.keys() - engine.options.parties)

    def parse(party: str) -> str:
        files[party] = _parse(engine, data.get(party, b""), f"{party}'s share file", party, absent)
        return files[party].save

    saves = engine.poll(_LOAD, "read its shares", parse) | {party: parse(party) for party in absent}
    if len(set(saves.values())) > 1:
        raise _different_saves(saves)
    return _join(engine, files, like)


def _split(engine: Engine, value: Any) -> dict[str, ShareFile]:
    leaves = jax.tree.leaves(value)
    for leaf in leaves:
        if not isinstance(leaf, Shared):
            raise UnsupportedError(
                f"only shared values can be saved, not this {type(leaf).__name__}: keep public data in a "
                "file of its own, or make it a result of `run`"
            )
        if is_key(leaf.dtype):
            raise UnsupportedError("a random key cannot be saved: return jax.random.key_data of it instead")
    description = structure.describe(value, [leaf._type for leaf in leaves], rebuildable=False)
    public = {"structure": json.loads(description)}
    if marks := {i: x._undefined for i, x in enumerate(leaves) if x._undefined is not None}:
        public["undefined"], leaves = list(marks), [*leaves, *marks.values()]
    public["huge"] = [x._stored.layout.sentinels for x in leaves]
    public["floats"] = [bool(x._stored.layout.format) for x in leaves]
    public["subnormals"] = True
    rings = [ring_of(engine.settings, hal_dtype(leaf.dtype)) for leaf in leaves]
    values = [leaf._stored for leaf in leaves]
    if groups := {id(x.hazards): x.hazards for x in values if x.hazards}:
        bits, public["causes"] = engine.error_bits(list(groups.values()))
        places = {key: place for place, key in enumerate(groups)}
        public["errors"] = [places.get(id(x.hazards)) for x in values]
        values, rings = [*values, bits], [*rings, BIT]
    shares = engine.split(values, public.get("errors", ()))
    header = _SAVE | {"structure": _digest(public)}
    nonces = engine.poll(header, "start saving", lambda _: os.urandom(_NONCE_BYTES).hex())
    name, parties = _digest(sorted(nonces.items())), engine.options.parties
    version = REPLICATED if engine.settings.may_cheat else ADDITIVE

    def file_of(party: str, own: Sequence[np.ndarray]) -> ShareFile:
        packed = [ring.pack(x[_by_name(engine, party)], ring.bits) for ring, x in zip(rings, own)]
        return ShareFile(party, name, _setting(engine), public, packed, version)

    return {parties[rank]: file_of(parties[rank], own) for rank, own in shares.items()}


def _by_name(engine: Engine, party: str, backwards: bool = False) -> Any:
    """A file lists replicated shares by the name of the party that lacks each, and a session by its rank."""
    if not engine.settings.may_cheat:
        return ...
    others = [other for other in engine.options.parties if other != party]
    order = sorted(range(len(others)), key=others.__getitem__)
    return np.argsort(order) if backwards else order


def _join(engine: Engine, files: Mapping[str, ShareFile], like: Any, admit: Admit = lambda *_: None) -> Any:
    first = next(iter(files.values()))
    public, is_first_format = first.value, first.version == 1
    settings, parties = engine.settings, engine.options.parties
    former = replace(settings, ring_bits=first.setting["ring"], fraction_bits=first.setting["fraction_bits"])
    tree, types = structure.rebuild(json.dumps(public.get("structure")).encode(), like)
    admit(tree, types)
    try:
        marked = public.get("undefined", ())
        if not all(type(i) is int and 0 <= i < len(types) and _is_real(types[i]) for i in marked):
            raise ValueError("no such real leaf")
        types = [*types, *(types[i].marks() for i in marked)]
        rings = [ring_of(former, hal_dtype(each.dtype)) for each in types]
        shapes = [hal_shape(each.shape, each.dtype) for each in types]
        causes, places = list(map(int, public.get("causes", ()))), public.get("errors", [None] * len(types))
        if len(places) != len(types) or not set(places) <= {None, *range(len(causes))}:
            raise ValueError("no such error bit")
        if causes:
            rings, shapes = [*rings, BIT], [*shapes, (len(causes),)]
        all_sentinels = [
            tuple(map(float, sentinels)) for sentinels, _ in zip(public["huge"], types, strict=True)
        ]
        if is_first_format:  # it has a magnitude for each sign
            all_sentinels = [tuple(filter(None, (-below, above))) for below, above in all_sentinels]
        if not all(abs(sentinel) > 1 for sentinels in all_sentinels for sentinel in sentinels):
            raise ValueError("no such sentinel")
        kinds = [
            bool(kind) for kind, _ in zip(public.get("floats", [False] * len(types)), types, strict=True)
        ]
        held = {
            party: [
                ring.unpack(share, (*engine.context.protocol.stored_shape, *shape), ring.bits)[
                    _by_name(engine, party, True)
                ]
                for ring, shape, share in zip(rings, shapes, file.shares, strict=True)
            ]
            for party, file in files.items()
        }
    except (KeyError, TypeError, ValueError, OverflowError):
        raise ConfigError("a share file is damaged: its header does not describe its contents") from None
    for party in held.keys() - parties:
        held[parties[0]] = [ring.add(x, y) for ring, x, y in zip(rings, held[parties[0]], held.pop(party))]
    shares = {
        parties.index(party): [_in_ring(x, former, settings) for x in own] for party, own in held.items()
    }
    saved = [
        x.input_layout(former, kind)._replace(sentinels=sentinels)
        for x, kind, sentinels in zip(types, kinds, all_sentinels)
    ]
    if not public.get("subnormals"):
        saved = [x._replace(format=x.format and format_of(own.dtype, False)) for x, own in zip(saved, types)]
    layouts = [_layout_here(*each, former, settings) for each in zip(types, saved)]
    bits = [bits_layout(len(causes))] if causes else []
    header = {"structure": _digest([first.save, public])}
    values = engine.join(header, Saved(former, (*saved, *bits), is_first_format), [*layouts, *bits], shares)
    hazards: dict[int | None, Hazards] = {None: {}}
    for place, cause in enumerate(causes):
        held_bits = {rank: values[-1].shares[rank][0][place] for rank in shares}
        hazards[place] = {Evidence.of_bit(cause, held_bits): 1}
    values = [x._replace(hazards=hazards[place]) for x, place in zip(values, places)]
    for i in reversed(marked):
        values[i] = values[i]._replace(undefined=values.pop())
    return jax.tree.unflatten(tree, map(Shared, types, values))


def _is_real(array: ArrayType) -> bool:
    return bool(format_of(array.dtype)) and not is_complex(array.dtype)


def _layout_here(
    array: ArrayType, saved: hal.Layout, former: hal.Settings, settings: hal.Settings
) -> hal.Layout:
    """A session of floats makes floats of fixed point, unless its ring is too narrow for their dtype."""
    form, is_fixed = format_of(array.dtype), saved.dtype == hal.REAL and not saved.format
    if former.ring_bits > settings.ring_bits and form and (is_fixed or not settings.holds(form)):
        raise _saved_otherwise("this value", "ring", former.ring_bits, settings.ring_bits)
    if settings.floating and (not form or settings.holds(form)):
        return array.input_layout(settings)
    if former.fraction_bits != settings.fraction_bits:
        raise _saved_otherwise("this value", "fraction_bits", former.fraction_bits, settings.fraction_bits)
    return saved


def _in_ring(share: np.ndarray, former: hal.Settings, settings: hal.Settings) -> np.ndarray:
    if former.ring_bits == settings.ring_bits or share.dtype == hal.BOOL:
        return share
    return settings.ring.from_integers(former.ring.low_word(share))


def _finish_interrupted_save(engine: Engine, folder: Path) -> None:
    """A pending file may be this party's only copy of a save that another has committed."""

    def save_in(path: Callable[[Path, str], Path], party: str) -> str:
        file = _read_if_whole(engine, path(folder, party), party)
        return file.save if file else _NO_SAVE

    pending = engine.poll(_SAVE, "read its folder", lambda party: save_in(_pending, party))
    if set(pending.values()) != {_NO_SAVE}:
        committed = engine.poll(_SAVE, "read its folder", lambda party: save_in(_committed, party))
        for party in filter(engine.is_local, pending):
            if pending[party] in set(committed.values()) - {_NO_SAVE}:
                _commit(folder, party)


def _committed(folder: Path, party: str) -> Path:
    return folder / f"{party}.shares"


def _pending(folder: Path, party: str) -> Path:
    return folder / f"{party}.shares.new"


def _write(path: Path, file: ShareFile) -> str:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as output:
            output.writelines(file.pieces())
            output.flush()
            os.fsync(output.fileno())
        sync(path.parent)
    except BaseException as error:
        _remove(path)
        if isinstance(error, OSError):
            raise ConfigError(f"cannot write {path}: {error.strerror}") from None
        raise
    return file.save


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):  # so that the error which led here is the one that is raised
        path.unlink()


def _commit(folder: Path, party: str) -> None:
    try:
        os.replace(_pending(folder, party), _committed(folder, party))
        sync(folder)
    except OSError as error:
        raise ConfigError(f"cannot replace {_committed(folder, party)}: {error.strerror}") from None


def sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _read(engine: Engine, path: Path, party: str) -> ShareFile:
    try:
        return _parse(engine, path.read_bytes(), str(path), party)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None


def _read_if_whole(engine: Engine, path: Path, party: str) -> ShareFile | None:
    try:
        return _read(engine, path, party)
    except ConfigError:
        return None


def _parse(engine: Engine, data: bytes, name: str, party: str, absent: Sequence[str] = ()) -> ShareFile:
    file = ShareFile.parse(data, name)
    if file.party != party:
        raise ConfigError(f"{name} holds the shares of {file.party}, not of {party}")
    if (file.version == REPLICATED) != engine.settings.may_cheat:
        which = "with" if file.version == REPLICATED else "without"
        raise ConfigError(f'{name} was saved {which} protocol="four_party", and loads only {which} it')
    for option, ours in _setting(engine, absent).items():
        theirs = file.setting.get(option)
        is_converted = (
            engine.settings.floating and type(theirs) is int and theirs in _ENCODINGS.get(option, ())
        )
        if theirs != ours and not is_converted:
            raise _saved_otherwise(name, option, theirs, ours)
    return file


def _setting(engine: Engine, absent: Sequence[str] = ()) -> dict[str, Any]:
    options = engine.options
    return {
        "parties": sorted([*options.parties, *absent]),
        "ring": options.ring,
        "fraction_bits": options.fraction_bits,
    }


def _saved_otherwise(name: str, option: str, theirs: Any, ours: Any) -> ConfigError:
    return ConfigError(f"{name} was saved with {option}={theirs!r}, but this session has {ours!r}")


def _digest(data: Mapping[str, Any] | Sequence[Any]) -> str:
    return digest(json.dumps(data).encode())[:32]


def _different_saves(saves: Mapping[str, str]) -> ConfigError:
    held = ", ".join(
        f"{party} has {'none' if name == _NO_SAVE else name[:8]}" for party, name in saves.items()
    )
    return ConfigError(f"the parties' files do not belong to one finished save: {held}")
