// Scalars as a file of events that TensorBoard reads, and follows while it grows.

import { appendFile, mkdir, readdir, rm } from "node:fs/promises";
import { hostname } from "node:os";
import { join } from "node:path";
import protobuf from "protobufjs";
import { range } from "../support/lists.js";

const Event = protobuf
  .parse(`
    syntax = "proto2";
    message Event {
      optional double seconds = 1; optional int64 step = 2; optional string version = 3; optional Summary summary = 5;
    }
    message Summary { repeated Scalar scalars = 1; }
    message Scalar { optional string tag = 1; optional float value = 2; }
  `)
  .root.lookupType("Event");

const OUR_FILE = /^events\.out\.tfevents\..*\.cptscope$/;

export interface Scalars {
  step: number;
  /** By tag. */
  values: Record<string, number>;
}

/**
 * Gives a function that takes all the steps so far. TensorBoard reads on from where it stopped, so new steps are
 * appended. Any other change starts a new file in place of our earlier ones, or a step would have two values.
 */
export function scalarWriter(directory: string): (steps: readonly Scalars[]) => Promise<void> {
  let [path, written]: [string | undefined, string[]] = [undefined, []];
  return async (steps) => {
    const [seconds, keys] = [Date.now() / 1000, steps.map((own) => JSON.stringify(own))];
    if (path === undefined || written.some((key, index) => key !== keys[index])) {
      await mkdir(directory, { recursive: true });
      for (const name of await readdir(directory)) if (OUR_FILE.test(name)) await rm(join(directory, name));
      [path, written] = [join(directory, `events.out.tfevents.${Math.floor(seconds)}.${hostname()}.cptscope`), []];
      await appendFile(path, recordOf({ seconds, version: "brain.Event:2" }));
    }
    const records = steps.slice(written.length).map(({ step, values }) => {
      const scalars = Object.entries(values).map(([tag, value]) => ({ tag, value }));
      return recordOf({ seconds, step, summary: { scalars } });
    });
    await appendFile(path, Buffer.concat(records));
    written = keys;
  };
}

/** A TFRecord: the length and then the bytes, each with its checksum. */
function recordOf(event: object): Buffer {
  const [bytes, length] = [Event.encode(event).finish(), Buffer.alloc(8)];
  length.writeUInt32LE(bytes.length);
  return Buffer.concat([length, checksumOf(length), bytes, checksumOf(bytes)]);
}

/** CRC-32C, which zlib lacks, turned and offset as TFRecords have it. */
function checksumOf(bytes: Uint8Array): Buffer {
  const shifted = (crc: number): number => (crc >>> 1) ^ (crc & 1 ? 0x82f63b78 : 0);
  const crc = ~bytes.reduce((before, byte) => range(8).reduce(shifted, before ^ byte), -1);
  const checksum = Buffer.alloc(4);
  checksum.writeUInt32LE((((crc >>> 15) | (crc << 17)) + 0xa282ead8) >>> 0);
  return checksum;
}
