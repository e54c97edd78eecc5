"""Import these from `forkyard.files`."""

from forkyard.files.reading import MAX_DATA_BYTES, MAX_TEXT_BYTES, MIB, read_text
from forkyard.files.records import json_records, read_record, write_record
from forkyard.files.writing import replacing, write_text

__all__ = [
    "MAX_DATA_BYTES",
    "MAX_TEXT_BYTES",
    "MIB",
    "json_records",
    "read_record",
    "read_text",
    "replacing",
    "write_record",
    "write_text",
]
