// The items' keys in `results.json`.
import { z } from "zod";

const [text, number] = [z.string(), z.number()];

/** `gap` is the best log-likelihood minus the second best. */
const answer = z.object({
  correct: z.boolean(),
  predicted: number.optional(),
  logLikelihoods: z.array(number).optional(),
  gap: number.optional(),
  generated: text.optional(),
  /** Where the task has no right and wrong: the item's own value of its metric. */
  score: number.optional(),
});

/** The final checkpoint's answers. They go by variant: `base`, `cpt`, and each swap (`random` by its first draw). */
const taskDetails = z
  .object({
    name: text,
    kind: z.enum(["choice", "generation", "graded"]),
    shots: number,
    digest: text,
    /** Counts are [true][predicted]. Null unless all items share their choices. */
    confusion: z.object({ labels: z.array(text), counts: z.record(text, z.array(z.array(number))) }).nullable(),
    items: z.array(
      z.object({ text, choices: z.array(text), gold: number.nullable(), answers: z.record(text, answer) }),
    ),
  })
  .superRefine(({ items, confusion }, context) => {
    const variants = Object.keys(items[0]?.answers ?? {});
    const unanswered = items.findIndex(({ answers }) => variants.some((variant) => !Object.hasOwn(answers, variant)));
    if (unanswered >= 0)
      context.addIssue({ code: "custom", path: ["items", unanswered], message: "an answer is missing" });
    const sides = Object.values(confusion?.counts ?? {}).flatMap((matrix) => [matrix, ...matrix]);
    if (sides.some((side) => side.length !== confusion?.labels.length)) {
      context.addIssue({ code: "custom", path: ["confusion"], message: "the counts do not fit the labels" });
    }
  });

export type TaskDetails = z.infer<typeof taskDetails>;

export const itemsKeys = { ofStudy: { tasks: z.array(taskDetails) } };
