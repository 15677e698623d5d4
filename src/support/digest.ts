import { createHash } from "node:crypto";

/** SHA-256 of a value's JSON. Object keys count in the order they were written. */
export function digestOf(value: unknown): string {
  return createHash("sha256").update(JSON.stringify(value)).digest("hex");
}
