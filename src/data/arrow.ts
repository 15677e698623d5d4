// Arrow files, as the `datasets` library saves them. One message is read at a time, which is what bounds the memory.
import { open } from "node:fs/promises";
import { type Field, Type, tableFromIPC } from "@uwdata/flechette";
import { InputError, messageOf } from "../support/errors.js";
import type { Row } from "./columns.js";
import { MEBI } from "./text-file.js";

const MAX_MESSAGE_BYTES = 1024 * MEBI;
const PREFIX_BYTES = 8;

/** The fourth field of a message's header, which is a FlatBuffer table. */
function bodyBytesOf(header: Buffer): number {
  const table = header.readUInt32LE(0);
  const fields = table - header.readInt32LE(table);
  const offset = header.readUInt16LE(fields) > 10 ? header.readUInt16LE(fields + 10) : 0;
  return offset && Number(header.readBigInt64LE(table + offset));
}

function floatsIn({ name, type }: Field): string[] {
  if (type.typeId === Type.Float) return [name];
  const children: Field[] = "children" in type ? type.children : [];
  return children.flatMap((child) => floatsIn(type.typeId === Type.Struct ? child : { ...child, name }));
}

/** `floats` gains the names of the fields that hold floats. */
export async function* streamArrow(path: string, floats?: Set<string>): AsyncGenerator<Row[]> {
  const file = await open(path);
  const read = async (length: number): Promise<Buffer> => {
    if (length > MAX_MESSAGE_BYTES) throw new Error(`a batch has over ${MAX_MESSAGE_BYTES} bytes, the limit`);
    const { buffer, bytesRead } = await file.read(Buffer.alloc(length), 0, length);
    if (bytesRead < length) throw new Error("it ends too soon");
    return buffer;
  };
  try {
    // The schema, and any dictionaries.
    let preamble: Buffer = Buffer.alloc(0);
    for (let prefix = await read(PREFIX_BYTES); prefix.readUInt32LE(4) > 0; prefix = await read(PREFIX_BYTES)) {
      if (prefix.toString("latin1").startsWith("ARROW1")) continue;
      const header = await read(prefix.readUInt32LE(4));
      const bytes = Buffer.concat([preamble, prefix, header, await read(bodyBytesOf(header))]);
      const table = tableFromIPC(bytes, { useBigInt: true });
      for (const name of table.schema.fields.flatMap(floatsIn)) floats?.add(name);
      if (table.numRows === 0) preamble = bytes;
      else yield table.toArray();
    }
  } catch (error) {
    throw new InputError(
      `${path} cannot be read as Arrow (${messageOf(error)}). Copy it again, or save it as Parquet.`,
    );
  } finally {
    await file.close();
  }
}
