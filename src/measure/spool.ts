// Keeps arrays until later: in memory while there is room, then in a scratch file.
import { randomBytes } from "node:crypto";
import { type FileHandle, open, unlink } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { InputError, messageOf } from "../support/errors.js";

type Entry = Float32Array | { position: number; length: number };

export class Spool {
  private readonly entries = new Map<string, Entry[]>();
  private file: FileHandle | undefined;
  private fileSize = 0;

  constructor(
    private roomInBytes: number,
    private readonly folder: string = tmpdir(),
  ) {}

  async add(key: string, values: Float32Array): Promise<void> {
    const entries = this.entries.get(key) ?? [];
    this.entries.set(key, entries);
    this.roomInBytes -= values.byteLength;
    entries.push(this.roomInBytes >= 0 ? values : await this.write(values));
  }

  /** Everything added under the key, in order. It is then forgotten. */
  async take(key: string): Promise<Float32Array[]> {
    const arrays: Float32Array[] = [];
    for (const entry of this.entries.get(key) ?? []) {
      if (entry instanceof Float32Array) {
        arrays.push(entry);
        continue;
      }
      const values = new Float32Array(entry.length);
      const read = await this.file?.read(values, 0, values.byteLength, entry.position);
      if (read?.bytesRead !== values.byteLength) throw new Error("The scratch file was cut short.");
      arrays.push(values);
    }
    this.entries.delete(key);
    return arrays;
  }

  async close(): Promise<void> {
    await this.file?.close();
  }

  private async write(values: Float32Array): Promise<Entry> {
    try {
      if (!this.file) {
        const path = join(this.folder, `.cptscope-${randomBytes(8).toString("hex")}`);
        this.file = await open(path, "ax+", 0o600);
        // Without a name, the file goes when the process does, however that ends.
        await unlink(path);
      }
      await this.file.appendFile(new Uint8Array(values.buffer, values.byteOffset, values.byteLength));
    } catch (error) {
      throw new InputError(
        `Cannot keep sentence vectors in ${this.folder} (${messageOf(error)}). Make room there, or raise --memory.`,
      );
    }
    this.fileSize += values.byteLength;
    return { position: this.fileSize - values.byteLength, length: values.length };
  }
}
