"""One FCS file's events. flowio parses the keywords; it would read every channel as one type, so numpy decodes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..core.arrays import Array
from ._files import from_extra

VERSIONS = (b"FCS2.0", b"FCS3.0", b"FCS3.1", b"FCS3.2")
# numpy's types, by `$DATATYPE` and `$PnB`.
TYPES = {("F", "32"): "f4", ("D", "64"): "f8"} | {("I", str(8 * size)): f"u{size}" for size in (1, 2, 4, 8)}
EXPORT_AGAIN = "Export it again as FCS 3.1."


def read_events(path: Path, aliases: Mapping[str, str], data_set: int | None = None) -> pd.DataFrame:
    """Return a file's events on the linear scale, with a column per marker."""
    with path.open("rb") as file:
        if file.read(len(VERSIONS[0])) not in VERSIONS:
            raise ValueError(f"{path.name} is not an FCS file of version 2.0 to 3.2. Leave it out of `files`.")
    try:
        sets = _data_sets(path)
        if is_chosen := len(sets) == 1 if data_set is None else data_set < len(sets):
            offset, data = sets[data_set or 0]
            values = _scale_values(data, _stored_values(path, offset, data))
    except KeyError as error:
        raise ValueError(f"{path.name} lacks the keyword ${error.args[0].upper()}. {EXPORT_AGAIN}") from error
    except (ValueError, EOFError, IndexError, from_extra("flowio.exceptions").FlowIOException) as error:
        raise ValueError(f"{path.name} cannot be read: {error}. {EXPORT_AGAIN}") from error
    if not is_chosen:
        raise ValueError(
            f"{path.name} holds {len(sets)} data sets, of {[data.event_count for _, data in sets]} events. "
            f"Set `data_set` to one of {list(range(len(sets)))}."
        )
    names = [marker.strip() or channel for marker, channel in zip(data.pns_labels, data.pnn_labels, strict=True)]
    events = pd.DataFrame(values, columns=[aliases.get(name, name) for name in names])
    return events.loc[:, ~events.columns.duplicated()]


def _data_sets(path: Path) -> list[tuple[int, Any]]:
    """Return each data set's place in the file, and its keywords."""
    sets, offset = [], 0
    while True:
        with path.open("rb") as file:
            data = from_extra("flowio").FlowData(file, only_text=True, nextdata_offset=offset)
        sets.append((offset, data))
        if (step := int(data.text.get("nextdata", 0))) <= 0:
            return sets
        offset += step


def _stored_values(path: Path, offset: int, data: Any) -> Array:
    """Return the events as records, with a field per channel."""
    text = data.text
    if text.get("mode", "L").strip().upper() != "L":
        raise ValueError("it holds histograms, not events")
    places = [int(place) for place in text["byteord"].split(",")]
    if places not in (sorted(places), sorted(places, reverse=True)):
        raise ValueError(f"its byte order {text['byteord']} is mixed")
    fields = []
    for number in range(1, data.channel_count + 1):
        kind, bits = text.get(f"p{number}datatype", data.data_type).strip().upper(), text[f"p{number}b"].strip()
        name = text[f"p{number}n"]
        if (kind, bits) not in TYPES:
            raise ValueError(f"channel {name!r} has the unsupported type {kind} of {bits} bits")
        fields.append((str(number), ("<" if places[0] == 1 else ">") + TYPES[kind, bits]))
    record = np.dtype(fields)
    first, last = data.header["data_start"], data.header["data_stop"]
    if data.version != "2.0":  # the header has no room for the places in a large file
        first, last = int(text["begindata"]), int(text["enddata"])
    n_bytes = data.event_count * record.itemsize
    # Mass cytometers' exporters state the data's end one byte late.
    if last + 1 - first not in (n_bytes, n_bytes + 1):
        raise ValueError(f"{data.event_count} events need {n_bytes} bytes, and it states {last + 1 - first}")
    if offset + first + n_bytes > data.file_size:
        raise ValueError("it ends before its last event")
    return np.fromfile(path, record, data.event_count, offset=offset + first)


def _scale_values(data: Any, stored: Array) -> Array:
    """Undo each channel's logarithmic amplifier or its gain, and put time in seconds."""
    values = np.empty((len(stored), data.channel_count), order="F")
    for number, column in enumerate(values.T, 1):
        channel, raw = data.channels[number], stored[str(number)]
        if raw.dtype.kind == "u" and channel["pnr"] >= 1:  # the bits above a channel's range are not data
            raw = raw & min((1 << (int(channel["pnr"]) - 1).bit_length()) - 1, np.iinfo(raw.dtype).max)
        column[:] = raw
        decades, at_zero = channel["pne"]
        if decades > 0:
            column[:] = at_zero * 10 ** (decades * column / channel["pnr"])
        elif channel["png"]:
            column /= channel["png"]
    if data.time_index is not None:
        values[:, data.time_index] *= float(data.text.get("timestep", "").strip() or 1)
    return values
