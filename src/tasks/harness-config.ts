// The keys of an lm-evaluation-harness task file. A key is honoured, known to change nothing, or refused by name.
import { dirname, resolve } from "node:path";
import { z } from "zod";
import { type Row, shown } from "../data/columns.js";
import { readYamlFile } from "../data/yaml-file.js";
import { InputError } from "../support/errors.js";

const MAX_INCLUDED_FILES = 16;

const textOrList = z.union([z.string(), z.array(z.string())]);
const unused = z.unknown().optional();

const formatKeys = {
  doc_to_text: z.string("must be set to a template or a field name"),
  doc_to_target: z.union([z.string(), z.int(), z.array(z.string())], "must be a template, a field name or an index"),
  doc_to_choice: textOrList.optional(),
  target_delimiter: z.string().optional(),
  fewshot_delimiter: z.string().optional(),
};

const schema = z.strictObject({
  ...formatKeys,
  task: z.string("must be one name; groups of tasks are not supported").optional(),
  dataset_path: z.enum(
    ["json", "csv", "parquet"],
    "must be json, csv or parquet, with local dataset_kwargs.data_files",
  ),
  dataset_kwargs: z.strictObject(
    {
      data_files: z.union([textOrList, z.record(z.string(), textOrList)], "must name files, or files for each split"),
      // The separator is found from the file.
      delimiter: unused,
      sep: unused,
      cache_dir: unused,
      trust_remote_code: unused,
    },
    "must have data_files",
  ),
  output_type: z.enum(["multiple_choice", "generate_until"]).default("generate_until"),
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
        aggregation: unused,
        higher_is_better: unused,
        average: unused,
        hf_evaluate: unused,
        weight_by_size: unused,
      }),
    )
    .default([]),
  filter_list: z
    .array(
      z.strictObject({
        name: unused,
        filter: z.array(
          z.looseObject({
            function: z.enum(["take_first", "remove_whitespace"], "may only be take_first or remove_whitespace"),
          }),
        ),
      }),
    )
    .optional(),
  repeats: z.literal(1, "must be 1").optional(),
  dataset_name: unused,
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
  throw new InputError(`${path} cannot be run as written: ${problems.join("; ")}.`);
}

/** A file's own keys replace included ones whole, as in the harness. */
async function withIncludes(path: string, seen: string[]): Promise<Row> {
  if (seen.includes(resolve(path)) || seen.length > MAX_INCLUDED_FILES) {
    throw new InputError(
      `${path} is included twice, or is past the limit of ${MAX_INCLUDED_FILES} includes. Merge the files.`,
    );
  }
  seen.push(resolve(path));
  const { include, ...own } = await readYamlFile(path, { listKeys: ["doc_to_choice"] });
  let inherited: Row = {};
  for (const name of [include ?? []].flat()) {
    if (typeof name !== "string") throw new InputError(`${path}: include must name a file, not ${shown(name)}.`);
    inherited = { ...inherited, ...(await withIncludes(resolve(dirname(path), name), seen)) };
  }
  return { ...inherited, ...own };
}
