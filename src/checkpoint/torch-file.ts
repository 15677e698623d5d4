// `torch.save` writes a pickle of views (storage, offset, shape, strides) and the storages' bytes: as a zip archive
// since PyTorch 1.6, and end to end before that.
import { openPromise } from "yauzl";
import { InputError, messageOf } from "../support/errors.js";
import { isCount } from "../support/files.js";
import { product } from "../support/lists.js";
import { isDtype } from "./dtypes.js";
import { MAX_PICKLE_BYTES, type PickleHooks, PickleReader } from "./pickle.js";
import { cutShort, damaged, readRange, requireBytes, type StoredFile } from "./stored-file.js";
import { isCountList, type StoredEntries, spanOf, storedTensor } from "./stored-tensor.js";

class ElementType {
  constructor(
    readonly name: string,
    readonly bytes: number,
  ) {}
}

class Storage {
  constructor(
    readonly key: string,
    readonly type: ElementType,
  ) {}
}

class TensorView {
  constructor(
    readonly storageKey: string,
    readonly type: ElementType,
    readonly offset: number,
    readonly shape: number[],
    readonly strides: number[],
  ) {}
}

const ELEMENT_TYPES = new Map([
  ["torch.FloatStorage", new ElementType("F32", 4)],
  ["torch.HalfStorage", new ElementType("F16", 2)],
  ["torch.BFloat16Storage", new ElementType("BF16", 2)],
  ["torch.DoubleStorage", new ElementType("F64", 8)],
  ["torch.LongStorage", new ElementType("I64", 8)],
  ["torch.IntStorage", new ElementType("I32", 4)],
  ["torch.ShortStorage", new ElementType("I16", 2)],
  ["torch.CharStorage", new ElementType("I8", 1)],
  ["torch.ByteStorage", new ElementType("U8", 1)],
  ["torch.BoolStorage", new ElementType("BOOL", 1)],
  ["torch.storage.UntypedStorage", new ElementType("U8", 1)],
  ["torch.float8_e4m3fn", new ElementType("F8_E4M3", 1)],
  ["torch.float8_e5m2", new ElementType("F8_E5M2", 1)],
]);

const LEGACY_MAGIC = Number(0x1950a86a20f9469cfc6cn);

interface ByteRange {
  position: number;
  length: number;
}

const ZIP_MAGIC = "PK\x03\x04";
const MAX_MEMBERS = 65_536;

interface Archive {
  root: unknown;
  storageOf(key: string): ByteRange | undefined;
}

export async function readTorchEntries(file: StoredFile): Promise<StoredEntries> {
  const start = (await readRange(file, 0, ZIP_MAGIC.length)).toString("latin1");
  if (start !== ZIP_MAGIC && start[0] !== "\x80") throw notFromTorch(file);
  const { root, storageOf } = await (start === ZIP_MAGIC ? readZipArchive(file) : readLegacyArchive(file));
  if (!(root instanceof Map)) throw notWeights(file, "something other than a dictionary");
  const entries: StoredEntries = new Map();
  for (const [name, view] of root) {
    if (typeof name !== "string") throw notWeights(file, "a key that is not text");
    if (name.endsWith("_extra_state")) continue;
    if (!(view instanceof TensorView)) throw notWeights(file, `${JSON.stringify(name)}, which is not a tensor`);
    const { type, shape, strides, offset } = view;
    const storage = storageOf(view.storageKey);
    if (!storage) throw damaged(file, `the data of ${name} is missing`);
    if (!isDtype(type.name)) {
      entries.set(name, { foreignType: type.name, file: file.path });
      continue;
    }
    // Counting elements too stops a few stored bytes from standing for an enormous tensor.
    if (!(Math.max(offset + spanOf(view), product(shape)) * type.bytes <= storage.length)) {
      throw damaged(file, `${name}, of shape [${shape}], needs more than the ${storage.length} bytes stored for it`);
    }
    const position = storage.position + offset * type.bytes;
    entries.set(name, storedTensor(file, { dtype: type.name, shape, strides, position }));
  }
  return entries;
}

async function readZipArchive(file: StoredFile): Promise<Archive> {
  const members = await listZip(file);
  const found = [...members].find(([name]) => /^[^/]*\/data\.pkl$/.test(name));
  if (!found) throw notFromTorch(file);
  const [pickleName, pickle] = found;
  const folder = pickleName.slice(0, pickleName.indexOf("/"));
  const byteOrder = members.get(`${folder}/byteorder`);
  if (byteOrder && (await readRange(file, byteOrder.position, 3)).toString("latin1") === "big") throw bigEndian(file);
  const bytes = await readRange(file, pickle.position, Math.min(pickle.length, MAX_PICKLE_BYTES));
  const root = new PickleReader(file, bytes, torchHooks(file, new Map())).next();
  return { root, storageOf: (key) => members.get(`${folder}/data/${key}`) };
}

/** Five pickles (magic, version, machine, weights, storage keys), then each storage after its 64-bit element count. */
async function readLegacyArchive(file: StoredFile): Promise<Archive> {
  const storages = new Map<unknown, Storage>();
  const bytes = await readRange(file, 0, Math.min(file.size, MAX_PICKLE_BYTES));
  const reader = new PickleReader(file, bytes, torchHooks(file, storages));
  if (reader.next() !== LEGACY_MAGIC) throw notFromTorch(file);
  const [, machine, root, keys] = [reader.next(), reader.next(), reader.next(), reader.next()];
  if (machine instanceof Map && machine.get("little_endian") === false) throw bigEndian(file);
  if (!Array.isArray(keys)) throw damaged(file, "its list of storages is missing");
  const members = new Map<string, ByteRange>();
  let position = reader.position;
  for (const key of keys) {
    const storage = storages.get(key);
    if (!storage || members.has(key)) throw damaged(file, "its list of storages does not match its tensors");
    const length = Number((await readRange(file, position, 8)).readBigUInt64LE()) * storage.type.bytes;
    members.set(key, { position: position + 8, length });
    position += 8 + length;
  }
  requireBytes(file, position);
  return { root, storageOf: (key) => members.get(key) };
}

/** Everything that a pickle may name. Each storage that it mentions is added to `storages`. */
function torchHooks(file: StoredFile, storages: Map<unknown, Storage>): PickleHooks {
  function rebuildTensor([storage, offset, shape, strides]: unknown[], type?: unknown): TensorView {
    const isSound = isCount(offset) && isCountList(shape) && isCountList(strides) && shape.length === strides.length;
    if (!(storage instanceof Storage && isSound)) throw damaged(file, "a tensor's shape or storage makes no sense");
    return new TensorView(storage.key, type instanceof ElementType ? type : storage.type, offset, shape, strides);
  }
  function emptyDictionary(parameters: unknown[]): Map<unknown, unknown> {
    if (parameters.length > 0) throw notWeights(file, "a dictionary from Python 2");
    return new Map();
  }
  const builders = new Map<string, (parameters: unknown[]) => unknown>([
    ["collections.OrderedDict", emptyDictionary],
    ["torch._utils._rebuild_tensor_v2", (parameters) => rebuildTensor(parameters)],
    ["torch._utils._rebuild_tensor_v3", (parameters) => rebuildTensor(parameters, parameters[6])],
    ["torch._utils._rebuild_parameter", ([tensor]) => tensor],
  ]);
  return {
    findClass: (name) => builders.get(name) ?? ELEMENT_TYPES.get(name),
    persistentLoad(id: unknown): Storage {
      const [tag, type, key, , , viewOfStorage] = Array.isArray(id) ? id : [];
      if (tag !== "storage" || !(type instanceof ElementType) || typeof key !== "string" || viewOfStorage) {
        throw damaged(file, "a reference to a storage makes no sense");
      }
      const storage = new Storage(key, type);
      storages.set(key, storage);
      return storage;
    },
  };
}

function notFromTorch(file: StoredFile): InputError {
  return damaged(file, "it was not written by torch.save");
}

function notWeights(file: StoredFile, found: string): InputError {
  return new InputError(`${file.path} holds ${found}. Save the model's weights alone, with save_pretrained.`);
}

function bigEndian(file: StoredFile): InputError {
  return new InputError(`${file.path} was saved on a big-endian machine. Save it again as safetensors.`);
}

/** Where the members of an uncompressed archive lie, so that tensors can be read from it in place. */
async function listZip(file: StoredFile): Promise<Map<string, ByteRange>> {
  const zip = await openPromise(file.realPath, { autoClose: false }).catch(() => {
    throw cutShort(file, "the zip directory at its end is missing");
  });
  try {
    if (zip.entryCount > MAX_MEMBERS)
      throw new Error(`it has ${zip.entryCount} members, and the limit is ${MAX_MEMBERS}`);
    const members = new Map<string, ByteRange>();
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
