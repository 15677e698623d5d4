// The keys of an lm-evaluation-harness task file. A key is honoured, known to change nothing, or refused by name.
import { dirname, resolve } from "node:path";
import { z } from "zod";
import { type Row, shown } from "../data/columns.js";
import { readYamlFile } from "../data/yaml-file.js";
import { InputError, messageOf } from "../support/errors.js";
import { pythonPattern } from "../support/python-text.js";
import {
  CHOICE_METRICS,
  CONTINUATION_METRICS,
  DOCUMENT_METRICS,
  GENERATION_METRICS,
  type MetricRule,
} from "./grading.js";

const MAX_INCLUDED_FILES = 16;

export const textOrList = z.union([z.string(), z.array(z.string())]);
const unused = z.unknown().optional();

const pattern = z.string().superRefine((source, context) => {
  try {
    pythonPattern(source);
  } catch (error) {
    context.addIssue(`${shown(source)} cannot be matched here (${messageOf(error).split(": ").at(-1)})`);
  }
});

const filter = z.discriminatedUnion(
  "function",
  [
    z.object({ function: z.enum(["take_first", "remove_whitespace", "lowercase", "uppercase"]) }),
    z.strictObject({
      function: z.literal("regex"),
      regex_pattern: pattern.default("#### (-?[0-9.,]+)"),
      group_select: z.int().default(0),
      fallback: z.coerce.string().default("[invalid]"),
    }),
  ],
  { error: "may only be take_first, remove_whitespace, lowercase, uppercase or regex" },
);

const formatKeys = {
  doc_to_text: z.string("must be set to a template or a field name"),
  doc_to_target: z.union([z.string(), z.int(), z.array(z.string())], "must be a template, a field name or an index"),
  doc_to_choice: textOrList.optional(),
  gen_prefix: z.string().optional(),
  target_delimiter: z.string().optional(),
  fewshot_delimiter: z.string().optional(),
};

const schema = z.strictObject({
  ...formatKeys,
  task: z.string("must be one name; groups of tasks are not supported").optional(),
  dataset_path: z.string("must be json, csv, parquet, a data set's folder or its name on Hugging Face"),
  dataset_name: z.coerce.string().optional(),
  dataset_kwargs: z
    .strictObject({
      data_files: z.union([textOrList, z.record(z.string(), textOrList)], "must name files, or files for each split"),
      revision: z.string(),
      // The separator is found from the file.
      delimiter: unused,
      sep: unused,
      cache_dir: unused,
      trust_remote_code: unused,
    })
    .partial()
    .default({}),
  output_type: z
    .enum(["multiple_choice", "generate_until", "loglikelihood", "loglikelihood_rolling"])
    .default("generate_until"),
  training_split: z.string().optional(),
  validation_split: z.string().optional(),
  test_split: z.string().optional(),
  fewshot_split: z.string().optional(),
  description: z.string().default(""),
  num_fewshot: z.int().min(0).default(0),
  fewshot_config: z
    .strictObject({
      ...formatKeys,
      sampler: z.enum(["default", "first_n"]),
      split: z.string(),
      samples: z.array(z.record(z.string(), z.unknown())),
    })
    .partial()
    .default({}),
  generation_kwargs: z
    .strictObject({
      until: textOrList,
      max_gen_toks: z.int().min(1),
      max_new_tokens: z.int().min(1),
      do_sample: z.literal(false, "must be false: generation is greedy"),
      temperature: z.literal(0, "must be 0: generation is greedy"),
    })
    .partial()
    .default({}),
  metric_list: z
    .array(
      z.strictObject({
        metric: z.string(),
        ignore_case: z.boolean().optional(),
        ignore_punctuation: z.boolean().optional(),
        ignore_numbers: z.boolean().optional(),
        regexes_to_ignore: z.array(pattern).optional(),
        aggregation: z.string().optional(),
        higher_is_better: z.boolean().optional(),
        average: unused,
        hf_evaluate: unused,
        weight_by_size: unused,
      }),
    )
    .default([]),
  filter_list: z
    .array(
      z.strictObject({
        name: z.coerce.string().default("none"),
        filter: z.array(filter),
      }),
    )
    .optional(),
  repeats: z.literal(1, "must be 1").optional(),
  task_alias: unused,
  tag: unused,
  group: unused,
  metadata: unused,
  should_decontaminate: unused,
  doc_to_decontamination_query: unused,
  unsafe_code: unused,
});

export type HarnessConfig = z.infer<typeof schema>;

export async function readHarnessConfig(path: string): Promise<HarnessConfig> {
  const merged = await withIncludes(path, []);
  const settings = Object.fromEntries(Object.entries(merged).filter(([, value]) => value !== null));
  const parsed = schema.safeParse(settings);
  if (parsed.success) return parsed.data;
  const problems = parsed.error.issues.flatMap((issue) =>
    issue.code === "unrecognized_keys"
      ? issue.keys.map((key) => `${[...issue.path, key].join(".")} is not supported (check its spelling, or remove it)`)
      : [`${issue.path.join(".")}: ${issue.message}`],
  );
  throw new InputError(`${path} cannot be run as written: ${problems.join("; ")}. ${byHarness(path)}`);
}

export function byHarness(path: string): string {
  return `With harness:${path}, your installed lm-eval reads it.`;
}

const METRICS = {
  multiple_choice: { known: CHOICE_METRICS, usual: ["acc", "acc_norm"] },
  generate_until: { known: GENERATION_METRICS, usual: ["exact_match"] },
  loglikelihood: { known: CONTINUATION_METRICS, usual: Object.keys(CONTINUATION_METRICS) },
  loglikelihood_rolling: { known: DOCUMENT_METRICS, usual: Object.keys(DOCUMENT_METRICS) },
};

/** Each metric after each filter. Undefined where every record of multiple choice already holds them. */
export function metricRulesOf(path: string, config: HarnessConfig): MetricRule[] | undefined {
  const { output_type: type, metric_list: listed, filter_list: pipelines = [] } = config;
  const { known, usual } = METRICS[type];
  const entries: typeof listed = listed.length > 0 ? listed : usual.map((metric) => ({ metric }));
  const refuse = (cause: string): InputError =>
    new InputError(`${path}: ${cause}. Remove it, or run the task otherwise. ${byHarness(path)}`);
  const rules = entries.map(({ aggregation, average: _average, weight_by_size: _weight, hf_evaluate, ...entry }) => {
    const { metric } = entry;
    if (!Object.hasOwn(known, metric))
      throw refuse(`the metric ${metric} is not one of ${Object.keys(known).join(", ")}`);
    const own = known[metric].aggregation ?? known[metric].formula ?? "mean";
    if ((aggregation ?? own) !== own) throw refuse(`${metric} with the aggregation ${aggregation} is not supported`);
    if (hf_evaluate && metric !== "exact_match") throw refuse(`${metric} with hf_evaluate is not supported`);
    return { name: metric, ...entry };
  });
  if (type === "generate_until" && pipelines.length > 0) {
    return pipelines.flatMap(({ name, filter: filters }) =>
      rules.map((rule) => ({ ...rule, filters, name: pipelines.length > 1 ? `${rule.name},${name}` : rule.name })),
    );
  }
  if (pipelines.some(({ filter: filters }) => filters.some((own) => own.function !== "take_first"))) {
    throw refuse("filter_list applies only to generate_until");
  }
  const isUsual = rules.every(
    ({ metric, higher_is_better }, index) => metric === usual[index] && higher_is_better !== false,
  );
  return type === "multiple_choice" && isUsual ? undefined : rules;
}

/** A file's own keys replace included ones whole, as in the harness. */
async function withIncludes(path: string, seen: string[]): Promise<Row> {
  if (seen.includes(resolve(path)) || seen.length > MAX_INCLUDED_FILES) {
    throw new InputError(
      `${path} is included twice, or is past the limit of ${MAX_INCLUDED_FILES} includes. Merge the files.`,
    );
  }
  seen.push(resolve(path));
  const { include, ...own } = await readYamlFile(path, { listKeys: ["doc_to_choice"], wayOut: byHarness(seen[0]) });
  let inherited: Row = {};
  for (const name of [include ?? []].flat()) {
    if (typeof name !== "string") throw new InputError(`${path}: include must name a file, not ${shown(name)}.`);
    inherited = { ...inherited, ...(await withIncludes(resolve(dirname(path), name), seen)) };
  }
  return { ...inherited, ...own };
}
