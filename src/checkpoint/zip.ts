// Finds where the members of an uncompressed zip archive lie, so that tensors can be read from it in place.
import { openPromise } from "yauzl";
import { InputError, messageOf } from "../support/errors.js";
import { cutShort, damaged, type StoredFile } from "./stored-file.js";

export interface ZipMember {
  position: number;
  length: number;
}

export const ZIP_MAGIC = "PK\x03\x04";
const MAX_MEMBERS = 65_536;

export async function listZip(file: StoredFile): Promise<Map<string, ZipMember>> {
  const zip = await openPromise(file.realPath, { autoClose: false }).catch(() => {
    throw cutShort(file, "the zip directory at its end is missing");
  });
  try {
    if (zip.entryCount > MAX_MEMBERS)
      throw new Error(`it has ${zip.entryCount} members, and the limit is ${MAX_MEMBERS}`);
    const members = new Map<string, ZipMember>();
    for await (const entry of zip.eachEntry()) {
      if (entry.compressionMethod !== 0) {
        throw new InputError(`${file.path} is a compressed archive. Load it in PyTorch and save it as safetensors.`);
      }
      const { fileDataStart } = await zip.readLocalFileHeaderPromise(entry, { minimal: true });
      members.set(entry.fileName, { position: fileDataStart, length: entry.uncompressedSize });
    }
    return members;
  } catch (error) {
    throw error instanceof InputError ? error : damaged(file, messageOf(error));
  } finally {
    zip.close();
  }
}
