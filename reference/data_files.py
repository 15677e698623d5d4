"""Writes tiny Parquet files in the layouts of FLORES+, Wikipedia and mOSCAR, with model-written rows.

It also packs text with the programs zstd and pzstd, which must be on the path.
"""

import subprocess
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

FOLDER = Path(__file__).resolve().parent.parent / "test/fixtures/data/parquet"


def write(name: str, rows: list[dict[str, Any]], compression: str) -> None:
    table = pyarrow.Table.from_pylist(rows)
    pyarrow.parquet.write_table(table, FOLDER / name, compression=compression, row_group_size=2, store_schema=False)


def pack(name: str, command: list[str], data: bytes) -> None:
    (FOLDER.parent / name).write_bytes(subprocess.run(command, input=data, capture_output=True, check=True).stdout)


def main() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    sentences = {2: "Tá an bád mall.", 0: "Tá sé fuar.", 1: "Cá bhfuil an cat?"}
    write(
        "gle_Latn.parquet", [{"id": key, "iso_639_3": "gle", "text": text} for key, text in sentences.items()], "zstd"
    )
    articles = ["Abhainn.\n\nTá sí fada.", None, " ", "Sliabh.", "Loch."]
    write("wikipedia.parquet", [{"title": "Alt", "text": text} for text in articles], "snappy")
    pages = [["Kaixo.", "Egun on."], [], ["Agur."]]
    paragraphs = [[{"idx": f"#{index}", "text": text} for index, text in enumerate(page)] for page in pages]
    write("moscar.parquet", [{"text": page, "metadata": {"node_order": "#0"}} for page in paragraphs], "gzip")

    rows = [{"text": text, "size": 1.0} for text in sentences.values()]
    write("floats.parquet", rows, "snappy")
    table = pyarrow.Table.from_pylist(rows)
    with pyarrow.ipc.new_stream(FOLDER.parent / "data-00000-of-00001.arrow", table.schema) as stream:
        stream.write_table(table, max_chunksize=2)
    with pyarrow.output_stream(FOLDER.parent / "sentences.txt.zst") as packed:
        packed.write("\n".join(sentences.values()).encode())
    text = "".join(f"{line}\n" for line in sentences.values()).encode()
    pack("pzstd.txt.zst", ["pzstd", "-c"], text)
    pack("wide-window.txt.zst", ["zstd", "--long=31"], text)
    # The same paragraphs again, 100 MiB later and in reverse, so that each is a far match of its own.
    blocks = [" ".join(str((40 * row + index) ** 2) for index in range(40)).encode() + b"\n" for row in range(20)]
    far = b"".join([*blocks, b"\n" * 100 * 2**20, *reversed(blocks)])
    pack("far-repeat.txt.zst", ["zstd", "--long", "--single-thread"], far)


if __name__ == "__main__":
    main()
