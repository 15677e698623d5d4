// The special tokens that tokenizer.json puts around a text. They are added outside the Rust library, so that a prompt
// can have BOS without EOS.
import { z } from "zod";
import { InputError } from "../support/errors.js";
import { flattenSteps, parseWith, type Step, tokenIdSchema } from "./pipeline.js";

export interface Surroundings {
  before: number[];
  after: number[];
}

const markSchema = z.tuple([z.string(), tokenIdSchema]);
const templateSchema = z.object({
  type: z.literal("TemplateProcessing"),
  single: z.array(
    z.union([z.object({ SpecialToken: z.object({ id: z.string() }) }), z.object({ Sequence: z.object() })]),
  ),
  special_tokens: z.record(z.string(), z.object({ ids: z.array(tokenIdSchema) })),
});
const processorSchema = z.discriminatedUnion("type", [
  z.object({ type: z.literal("ByteLevel") }),
  z.object({ type: z.literal(["BertProcessing", "RobertaProcessing"]), cls: markSchema, sep: markSchema }),
  templateSchema,
]);

export function surroundingsOf(postProcessor: Step | null, size: number, path: string): Surroundings {
  const place = `"post_processor" in ${path}`;
  const all: Surroundings = { before: [], after: [] };
  for (const step of flattenSteps(postProcessor)) {
    const processor = parseWith(processorSchema, step, place);
    if (processor.type === "ByteLevel") continue;
    const { before, after } =
      processor.type === "TemplateProcessing"
        ? fillTemplate(processor, place)
        : { before: [processor.cls[1]], after: [processor.sep[1]] };
    [all.before, all.after] = [before.concat(all.before), all.after.concat(after)];
  }
  const outside = [...all.before, ...all.after].find((id) => id >= size);
  if (outside !== undefined) {
    throw new InputError(`${place} adds id ${outside} to each text, but there are only ${size} tokens. Mend it.`);
  }
  return all;
}

function fillTemplate(
  { single, special_tokens: tokens }: z.output<typeof templateSchema>,
  place: string,
): Surroundings {
  const idsOf = (part: (typeof single)[number]): number[] => {
    if (!("SpecialToken" in part)) throw new InputError(`${place} must hold the text exactly once. Mend it.`);
    const { id } = part.SpecialToken;
    if (!Object.hasOwn(tokens, id)) throw new InputError(`${place} adds ${id} but gives it no id. Mend it.`);
    return tokens[id].ids;
  };
  const text = single.findIndex((part) => "Sequence" in part);
  if (text < 0) throw new InputError(`${place} leaves out the text. Mend it.`);
  return { before: single.slice(0, text).flatMap(idsOf), after: single.slice(text + 1).flatMap(idsOf) };
}
