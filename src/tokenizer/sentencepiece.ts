// A SentencePiece model as a pipeline, in the two ways in which transformers 5 converts one.
import {
  type AddedToken,
  type Merge,
  metaspaceStep,
  type Pipeline,
  pieceDecoder,
  replaceStep,
  type Source,
  type Step,
} from "./pipeline.js";
import {
  MODEL_TYPE,
  PIECE_TYPE,
  type Piece,
  parseSentencePiece,
  type SentencePieceModel,
} from "./sentencepiece-file.js";
import { type Settings, specialToken } from "./settings.js";

export function readSentencePiece(bytes: Buffer, path: string, settings: Settings): Source {
  const model = parseSentencePiece(bytes, path);
  const { pieces, trainer } = model;
  const pipeline = faithfulPipeline(model, settings);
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

function isUnranked({ type, score }: Piece): boolean {
  return type === PIECE_TYPE.normal && score === 0;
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
