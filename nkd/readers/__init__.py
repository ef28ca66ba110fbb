"""Read files and pipes as batches of typed columns. Each format has a module, which `format_detection` selects."""

from nkd.readers.batch import RawBatch, ReadOptions
from nkd.readers.in_memory import LoadedTable, read, read_files
from nkd.readers.stream import ParsedBatch, stream_batches

__all__ = ["LoadedTable", "ParsedBatch", "RawBatch", "ReadOptions", "read", "read_files", "stream_batches"]
