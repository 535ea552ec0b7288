"""Seeded damage to files. Most is to their JSON, with checksums mended, so that it gets past the framing."""

from __future__ import annotations

import ast
import ctypes
import io
import json
import struct
import zipfile
from collections.abc import Callable, Iterator
from random import Random
from typing import Any

NUMBERS = [
    -1,
    0,
    1,
    2,
    3,
    64,
    65,
    255,
    2**31 - 1,
    2**31,
    -(2**31),
    2**48,
    2**62,
    2**63 - 1,
    -(2**63),
    2**64,
    0.5,
]
TEXTS = ["", "s0", "s99", "s0//0", "s0**99", "-s0", "(" * 200, "9" * 30, "../x", "\0", '"\n{}', ">c16", "F64"]


def damage_bytes(data: bytes, random: Random) -> bytes:
    # The framing of every format here is near one end or the other.
    reach = min(len(data), random.choice([64, 512, len(data)]))
    offset = random.randrange(reach + 1)
    start = random.choice([offset, len(data) - offset])
    number = int(random.choice(NUMBERS)) % 2**64
    new = random.choice([b"", random.randbytes(1), number.to_bytes(8, "little")[: random.choice([2, 4, 8])]])
    end = random.choice([start + len(new)] * 4 + [start + 1, len(data)])
    return data[:start] + new + data[end:]


def places_in(value: Any) -> Iterator[tuple[Any, Any]]:
    """Each container and key, at any depth."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places_in(value[key])


def damage_value(root: Any, random: Random) -> None:
    places = list(places_in(root))
    for _ in range(random.choice([1, 1, 2, 4]) if places else 0):
        container, key = random.choice(places)
        other, other_key = random.choice(places)
        try:
            old = container[key]
            alike = [each[name] for each, name in places[:: random.randint(1, 9)] if name == key]
            container[key] = json.loads(
                json.dumps(random.choice(replacements(old, alike, other[other_key], random)))
            )
            if random.random() < 0.1:
                del container[key]
        except LookupError:
            continue  # an earlier change removed that place


def replacements(old: Any, alike: list[Any], unrelated: Any, random: Random) -> list[Any]:
    choices = [None, unrelated, *random.choices(alike or [old], k=4)]
    if isinstance(old, bool):
        return [*choices, *[not old] * 4]
    if isinstance(old, int):
        return [*choices, old + 1, old - 1, *random.choices(NUMBERS, k=6)]
    if isinstance(old, str):
        return [
            *choices,
            *random.choices(TEXTS, k=2),
            damage_bytes(old.encode(), random).decode(errors="ignore"),
        ]
    if isinstance(old, list):
        return [*choices, [], old[1:], old[::-1], old * 2, old[:1] * 70]
    return [*choices, *random.choices(NUMBERS, k=2)]


def damage_json(text: bytes, random: Random) -> bytes:
    value = json.loads(text)
    damage_value(value, random)
    return json.dumps(value).encode()


def damage_archive(data: bytes, random: Random) -> bytes:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    graphs = [name for name in entries if "/models/" in name]
    name = random.choice(random.choice([graphs, graphs, list(entries)]))
    entries[name] = (damage_json if name.endswith(".json") else damage_bytes)(entries[name], random)

    result = io.BytesIO()
    with zipfile.ZipFile(result, "w") as archive:
        for name, contents in entries.items():
            archive.writestr(name, contents)
    return result.getvalue()


_xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
_xxh3.argtypes, _xxh3.restype = [ctypes.c_char_p, ctypes.c_size_t], ctypes.c_uint64
SECTION = struct.Struct("<3Q")


def damage_engine(data: bytes, random: Random) -> bytes:
    """Appends another program and table: see docs/engine-format.md."""

    def section_at(entry: bytes) -> bytes:
        offset, size, _ = SECTION.unpack(entry[: SECTION.size])
        return data[offset : offset + size]

    def entry_for(section: bytes, offset: int) -> bytes:
        return SECTION.pack(offset, len(section), _xxh3(section, len(section)))

    table = section_at(data[-32:])
    program = section_at(table)
    damages_table = random.random() < 0.1
    program = program if damages_table else damage_json(program, random)
    table = entry_for(program, len(data)) + table[SECTION.size :]
    table = damage_bytes(table, random) if damages_table else table
    return data + program + table + entry_for(table, len(data) + len(program)) + data[-8:]


def damage_safetensors(data: bytes, random: Random) -> bytes:
    end = 8 + int.from_bytes(data[:8], "little")
    header = damage_json(data[8:end], random)
    return len(header).to_bytes(8, "little") + header + data[end:]


def damage_npy(data: bytes, random: Random) -> bytes:
    """Of version 1."""
    end = 10 + int.from_bytes(data[8:10], "little")
    fields = ast.literal_eval(data[10:end].decode())
    fields["shape"] = list(fields["shape"])
    damage_value(fields, random)
    header = repr(fields).encode()[:65535]
    return data[:8] + len(header).to_bytes(2, "little") + header + data[end:]


BY_SUFFIX: dict[str, Callable[[bytes, Random], bytes]] = {
    "pt2": damage_archive,
    "iron": damage_engine,
    "safetensors": damage_safetensors,
    "npy": damage_npy,
}


def damaged(data: bytes, suffix: str, random: Random) -> bytes:
    return (damage_bytes if random.random() < 0.2 else BY_SUFFIX[suffix])(data, random)
