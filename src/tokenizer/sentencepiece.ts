// The fields of SentencePiece's ModelProto that decide ids, as a pipeline in the two ways in which transformers 5 makes one.
import protobuf from "protobufjs/light.js";
import { InputError, messageOf } from "../support/errors.js";
import { refuseLfsPointer } from "../support/files.js";
import {
  type AddedToken,
  type Merge,
  metaspaceStep,
  type Pipeline,
  pieceDecoder,
  replaceStep,
  type Step,
  type VocabularyFile,
} from "./pipeline.js";
import { type Settings, specialToken } from "./settings.js";

const MAX_BYTES = 16 * 2 ** 20;
const MAX_PIECES = 1_000_000;
const MAX_PIECE_LENGTH = 256;

const PIECE_TYPE = { normal: 1, unknown: 2, control: 3, userDefined: 4 };
const MODEL_TYPE = { unigram: 1, bpe: 2 };

interface Piece {
  text: string;
  score: number;
  type: number;
}

interface SentencePieceModel {
  pieces: Piece[];
  trainer: ReturnType<typeof decodeTrainer>;
  normalizer: ReturnType<typeof decodeNormalizer>;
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

const decodePiece = decoderFor({
  text: [1, "bytes", new Uint8Array()],
  score: [2, "float", 0],
  type: [3, "int32", PIECE_TYPE.normal],
});
const decodeTrainer = decoderFor({
  modelType: [3, "int32", MODEL_TYPE.unigram],
  whitespaceAsSuffix: [24, "bool", false],
  byteFallback: [35, "bool", false],
  unkId: [40, "int32", 0],
  bosId: [41, "int32", 1],
  eosId: [42, "int32", 2],
  bosPiece: [46, "string", "<s>"],
  eosPiece: [47, "string", "</s>"],
});
const decodeNormalizer = decoderFor({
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
  let trainer: SentencePieceModel["trainer"] | undefined;
  let normalizer: SentencePieceModel["normalizer"] | undefined;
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

export function readSentencePiece(bytes: Buffer, path: string, settings: Settings): VocabularyFile {
  const model = parseSentencePiece(bytes, path);
  const { pieces, trainer } = model;
  const pipeline = faithfulPipeline(model, settings);
  const isUnranked = ({ type, score }: Piece): boolean => type === PIECE_TYPE.normal && score === 0;
  return {
    path,
    pipeline,
    roles: {
      unk_token: pieces[trainer.unkId].text,
      ...(trainer.bosId >= 0 && { bos_token: trainer.bosPiece }),
      ...(trainer.eosId >= 0 && { eos_token: trainer.eosPiece }),
    },
    matchesAddedTokensRaw: model.normalizer.addDummyPrefix,
    unrankedPieces: trainer.modelType === MODEL_TYPE.bpe ? pieces.filter(isUnranked).length : 0,
    forClass: () => ({
      ...pipeline,
      added_tokens: asAddedTokens(pieces, [PIECE_TYPE.control, PIECE_TYPE.userDefined]),
      model: { vocab: idsOf(pieces), merges: mergesInto(pieces.map((piece) => piece.text)) },
    }),
  };
}

/** Follows the file's own settings and scores. */
function faithfulPipeline(model: SentencePieceModel, settings: Settings): Pipeline {
  const { trainer, normalizer } = model;
  const isBpe = trainer.modelType === MODEL_TYPE.bpe;
  const pieces = isBpe ? renamePlaceholders(model.pieces, settings.numbered) : model.pieces;
  const legacy = settings.legacy === undefined || settings.legacy === true;
  const ofType = (type: number): Piece[] => pieces.filter((piece) => piece.type === type);
  const whole = ofType(PIECE_TYPE.userDefined).map((piece) => piece.text);
  const byScore = ofType(PIECE_TYPE.normal).sort((a, b) => b.score - a.score);
  const shared = { byte_fallback: trainer.byteFallback };
  return {
    added_tokens: asAddedTokens(pieces, [PIECE_TYPE.control]),
    normalizer: { type: "Sequence", normalizers: normalizersOf(model, legacy) },
    pre_tokenizer: {
      type: "Sequence",
      pretokenizers: [
        ...(normalizer.addDummyPrefix ? [metaspaceStep(legacy ? "always" : "first")] : []),
        ...(whole.length > 0 ? [isolateStep(whole)] : []),
      ],
    },
    post_processor: null,
    decoder: pieceDecoder(normalizer.addDummyPrefix),
    model: isBpe
      ? {
          type: "BPE",
          vocab: idsOf(pieces),
          merges: mergesInto(byScore.map((piece) => piece.text)),
          unk_token: pieces[trainer.unkId].text,
          fuse_unk: true,
          ignore_merges: whole.length > 0,
          ...shared,
        }
      : { type: "Unigram", vocab: pieces.map(({ text, score }) => [text, score]), unk_id: trainer.unkId, ...shared },
  };
}

function normalizersOf({ normalizer }: SentencePieceModel, legacy: boolean): Step[] {
  const replaceMatches = (Regex: string, content: string): Step => ({ type: "Replace", pattern: { Regex }, content });
  const charsmap = Buffer.from(normalizer.charsmap).toString("base64");
  return [
    ...(charsmap ? [{ type: "Precompiled", precompiled_charsmap: charsmap }] : []),
    ...(normalizer.removeExtraWhitespaces ? [replaceMatches("\\A +| +\\z", ""), replaceMatches(" {2,}", " ")] : []),
    ...(normalizer.escapeWhitespaces ? [replaceStep(" ", "▁")] : []),
    // Metaspace adds no prefix to text that starts with a space; SentencePiece does.
    ...(normalizer.addDummyPrefix && legacy ? [replaceMatches("\\A▁", "▁▁")] : []),
  ];
}

function isolateStep(texts: string[]): Step {
  const longestFirst = texts.toSorted((a, b) => b.length - a.length);
  const pattern = longestFirst.map((text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")).join("|");
  return { type: "Split", pattern: { Regex: pattern }, behavior: "Isolated", invert: false };
}

/** The settings may give a reserved piece a new name, unless another piece keeps that name. */
function renamePlaceholders(pieces: Piece[], numbered: AddedToken[]): Piece[] {
  const names = new Map(numbered.map(({ id, content }) => [id, content]));
  const kept = new Set(pieces.filter((_, id) => !names.has(id)).map((piece) => piece.text));
  return pieces.map((piece, id) => {
    const name = names.get(id);
    return name && !kept.has(name) ? { ...piece, text: name } : piece;
  });
}

function asAddedTokens(pieces: Piece[], types: number[]): AddedToken[] {
  return pieces
    .filter((piece) => types.includes(piece.type))
    .map((piece) => ({ ...specialToken(piece.text), special: piece.type === PIECE_TYPE.control }));
}

function idsOf(pieces: Piece[]): Record<string, number> {
  return Object.fromEntries(pieces.map(({ text }, id) => [text, id]));
}

/** SentencePiece stores no merges: any two tokens that spell a third may join, at the rank of the third. */
function mergesInto(ranked: string[]): Merge[] {
  const known = new Set(ranked);
  const merges: Merge[] = [];
  for (const token of ranked) {
    for (let cut = 1; cut < token.length; cut++) {
      const [left, right] = [token.slice(0, cut), token.slice(cut)];
      if (known.has(left) && known.has(right)) merges.push([left, right]);
    }
  }
  return merges;
}
