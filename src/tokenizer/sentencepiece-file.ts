// Reads the fields of SentencePiece's ModelProto that decide ids.
import protobuf from "protobufjs/light.js";
import { InputError, messageOf } from "../support/errors.js";
import { refuseLfsPointer } from "../support/files.js";

const MAX_BYTES = 16 * 2 ** 20;
const MAX_PIECES = 1_000_000;
const MAX_PIECE_LENGTH = 256;

export const PIECE_TYPE = { normal: 1, unknown: 2, control: 3, userDefined: 4 };
export const MODEL_TYPE = { unigram: 1, bpe: 2 };

export interface Piece {
  text: string;
  score: number;
  type: number;
}

interface TrainerSpec {
  modelType: number;
  whitespaceAsSuffix: boolean;
  byteFallback: boolean;
  unkId: number;
  bosId: number;
  eosId: number;
  bosPiece: string;
  eosPiece: string;
}

interface NormalizerSpec {
  charsmap: Uint8Array;
  addDummyPrefix: boolean;
  removeExtraWhitespaces: boolean;
  escapeWhitespaces: boolean;
}

export interface SentencePieceModel {
  pieces: Piece[];
  trainer: TrainerSpec;
  normalizer: NormalizerSpec;
}

/** Each field is given as its number, its type and its default. */
function decoderFor<Message>(
  fields: { [Name in keyof Message]: [number, string, Message[Name]] },
): (bytes: Uint8Array) => Message {
  const entries: [string, [number, string, unknown]][] = Object.entries(fields);
  const type = new protobuf.Type("Message");
  for (const [name, [id, kind, usual]] of entries) type.add(new protobuf.Field(name, id, kind, { default: usual }));
  new protobuf.Root().add(type);
  return (bytes) => type.decode(bytes) as Message;
}

const decodePiece = decoderFor<Omit<Piece, "text"> & { text: Uint8Array }>({
  text: [1, "bytes", new Uint8Array()],
  score: [2, "float", 0],
  type: [3, "int32", PIECE_TYPE.normal],
});
const decodeTrainer = decoderFor<TrainerSpec>({
  modelType: [3, "int32", MODEL_TYPE.unigram],
  whitespaceAsSuffix: [24, "bool", false],
  byteFallback: [35, "bool", false],
  unkId: [40, "int32", 0],
  bosId: [41, "int32", 1],
  eosId: [42, "int32", 2],
  bosPiece: [46, "string", "<s>"],
  eosPiece: [47, "string", "</s>"],
});
const decodeNormalizer = decoderFor<NormalizerSpec>({
  charsmap: [2, "bytes", new Uint8Array()],
  addDummyPrefix: [3, "bool", true],
  removeExtraWhitespaces: [4, "bool", true],
  escapeWhitespaces: [5, "bool", true],
});

/** A piece may begin with U+FEFF, which must not be taken for a byte order mark. */
const utf8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

export function parseSentencePiece(bytes: Buffer, path: string): SentencePieceModel {
  if (bytes.length > MAX_BYTES) throw new InputError(`${path} has ${bytes.length} bytes; the limit is ${MAX_BYTES}.`);
  const start = bytes.toString("latin1", 0, 64);
  refuseLfsPointer(start, path);
  if (/^[\w+/]+=* \d+\r?\n/.test(start)) {
    throw new InputError(`${path} is a tiktoken file, which is not read. Copy the model's tokenizer.json beside it.`);
  }
  try {
    const model = decodeModel(bytes);
    checkModel(model);
    return model;
  } catch (error) {
    throw new InputError(
      `${path} cannot be read as a SentencePiece model: ${messageOf(error)}. ` +
        "Copy it again, or put the model's tokenizer.json beside it.",
    );
  }
}

function decodeModel(bytes: Buffer): SentencePieceModel {
  const reader = protobuf.Reader.create(bytes);
  const pieces: Piece[] = [];
  let trainer: TrainerSpec | undefined;
  let normalizer: NormalizerSpec | undefined;
  // Field by field, so that the limit applies before the memory is spent. Every field here is a nested message.
  while (reader.pos < reader.len) {
    const tag = reader.uint32();
    if ((tag & 7) !== 2) throw new Error(`byte ${reader.pos} does not start a field`);
    const [field, content] = [tag >>> 3, reader.bytes()];
    if (field === 1) {
      if (pieces.length === MAX_PIECES) throw new Error(`it has more than the limit of ${MAX_PIECES} pieces`);
      const { text, score, type } = decodePiece(content);
      pieces.push({ text: utf8.decode(Uint8Array.from(text)), score, type });
    } else if (field === 2) trainer = decodeTrainer(content);
    else if (field === 3) normalizer = decodeNormalizer(content);
  }
  if (!trainer || !normalizer) throw new Error("it ends before its settings");
  return { pieces, trainer, normalizer };
}

function checkModel({ pieces, trainer }: SentencePieceModel): void {
  if (!Object.values(MODEL_TYPE).includes(trainer.modelType)) throw new Error("it is neither BPE nor Unigram");
  if (trainer.whitespaceAsSuffix) throw new Error("treat_whitespace_as_suffix is not supported");
  if (pieces[trainer.unkId]?.type !== PIECE_TYPE.unknown) throw new Error("it has no piece for unknown text");
  const seen = new Set<string>();
  for (const [id, { text, score }] of pieces.entries()) {
    if (text === "" || text.length > MAX_PIECE_LENGTH) {
      throw new Error(`piece ${id} has ${text.length} characters, outside the limits of 1 to ${MAX_PIECE_LENGTH}`);
    }
    if (!Number.isFinite(score)) throw new Error(`piece ${id} has the score ${score}`);
    if (seen.has(text)) throw new Error(`piece ${id}, ${JSON.stringify(text)}, repeats an earlier one`);
    seen.add(text);
  }
}
