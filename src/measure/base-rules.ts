// One set of rules for a base and the models that are compared with it. A trainer may save another BOS, or other settings
// for generation, and that alone can move a score as far as training did.

import { type Model, sharedToken } from "../model/model.js";
import type { EncodingMode, Tokenizer } from "../tokenizer/tokenizer.js";
import { endTokensOf, type GeneratingModel, steeringOf, withGeneration } from "./decoding.js";
import { type Measurement, onChanged } from "./measurement.js";

/** What a measurement leaves to the model's files. */
interface Reliance {
  /** How it encodes its texts. */
  mode: Exclude<EncodingMode, "plain">;
  /** Whether some text has no context, and so follows the start token. */
  hasBareText?: boolean;
  writes?: boolean;
  /** What closes an answer in the chat template of its prompts. */
  turnEnd?: string;
}

/** The special tokens before a text, and after it. */
async function marksOf(tokenizer: Tokenizer, mode: EncodingMode): Promise<number[][]> {
  const [[before], [both]] = await Promise.all([tokenizer.encode([""], "prompt"), tokenizer.encode([""], mode)]);
  return [before, both.slice(before.length)];
}

/** The model's ids for those of the base's that it has. */
export function sharedTokens(base: Model, model: Model, ids: unknown[]): number[] {
  return ids.flatMap((id) => (typeof id === "number" ? (sharedToken(base, model, id) ?? []) : []));
}

/** `changes` is empty where the model's own rules give the same ids. It keeps its own marks if it lacks the base's. */
async function encodingLike(
  base: Model,
  model: Model,
  { mode, hasBareText }: Reliance,
): Promise<{ tokenizer: Tokenizer; changes: unknown[] }> {
  const own = model.tokenizer;
  const ownMarks = await marksOf(own, mode);
  const [before, after] = (await marksOf(base.tokenizer, mode)).map((ids, side) => {
    const shared = sharedTokens(base, model, ids);
    return shared.length === ids.length ? shared : ownMarks[side];
  });
  const ownStart = own.bosId ?? own.eosId;
  const start =
    (hasBareText ? sharedToken(base, model, base.tokenizer.bosId ?? base.tokenizer.eosId) : null) ?? ownStart;
  if (start === ownStart && JSON.stringify([before, after]) === JSON.stringify(ownMarks))
    return { tokenizer: own, changes: [] };
  const encode: Tokenizer["encode"] = async (texts, asked, most) => {
    const encoded = await own.encode(texts, "plain", most);
    if (asked === "plain") return encoded;
    return encoded.map((ids) => before.concat(ids[0] === before[0] ? ids.slice(1) : ids, after));
  };
  return { tokenizer: { ...own, bosId: start, addsBos: before.length > 0, encode }, changes: [before, after, start] };
}

/** Its own end tokens still count, since it may have been trained to write them. */
function writingLike(base: Model, model: Model, turnEnd: string | undefined): GeneratingModel {
  const own = endTokensOf(model);
  const ends = [...own, ...new Set(sharedTokens(base, model, endTokensOf(base)).filter((id) => !own.includes(id)))];
  const steering = Object.entries(steeringOf(base)).map(([key, value]) => [
    key,
    Array.isArray(value) ? sharedTokens(base, model, value) : value,
  ]);
  const turnEndId = model.tokenizer.vocabulary().get(turnEnd ?? "");
  return {
    ...withGeneration(model, { ...Object.fromEntries(steering), eos_token_id: ends.slice(1) }),
    turnEnd: turnEndId !== undefined && ends.includes(turnEndId) ? undefined : turnEnd,
  };
}

/** Without a base, each model follows its own files, as in lm-evaluation-harness. */
export function underBaseRules<Result>(
  measurement: Measurement<Result>,
  base: Model | undefined,
  reliance: Reliance,
): Measurement<Result> {
  if (!base) return measurement;
  const ruled = (model: Model, tokenizer: Tokenizer): Model => ({
    ...(reliance.writes ? writingLike(base, model, reliance.turnEnd) : model),
    tokenizer,
  });
  return {
    label: measurement.label,
    async identity(model) {
      const { tokenizer, changes } = await encodingLike(base, model, reliance);
      const identity = await measurement.identity(ruled(model, tokenizer));
      return changes.length > 0 ? [identity, ...changes] : identity;
    },
    async prepare(first) {
      const { tokenizer } = await encodingLike(base, first, reliance);
      return onChanged(await measurement.prepare(ruled(first, tokenizer)), (model) => ruled(model, tokenizer));
    },
  };
}
