// What PEFT's adapter_config.json says about merging, and the settings under which a plain merge would be wrong.
import { runInNewContext } from "node:vm";
import { z } from "zod";
import { InputError, messageOf } from "../support/errors.js";

const PATTERN_TIME_LIMIT_MS = 2000;

const UNSUPPORTED_SETTINGS: Record<string, string> = {
  use_qalora: "QA-LoRA",
  use_bdlora: "block-diagonal LoRA",
  lora_bias: "LoRA with a bias of its own",
  alora_invocation_tokens: "activated LoRA",
  arrow_config: "Arrow routing",
  kasa_config: "KaSA",
  monteclora_config: "MonteCLoRA",
  layer_replication: "layer replication",
};

/** The others (PiSSA, OLoRA, CorDA, LoftQ and so on) change the base's weights before training starts. */
const PLAIN_INITIALISATIONS: unknown[] = [undefined, true, false, "gaussian", "eva", "orthogonal", "mica", "nora"];

const tokenList = z.array(z.int().min(0));

const adapterSchema = z.object({
  r: z.int().positive(),
  lora_alpha: z.number().default(8),
  use_rslora: z.boolean().nullish(),
  rank_pattern: z.record(z.string(), z.int().positive()).nullish(),
  alpha_pattern: z.record(z.string(), z.number()).nullish(),
  use_dora: z.boolean().nullish(),
  trainable_token_indices: z.union([tokenList, z.record(z.string(), tokenList)]).nullish(),
  target_modules: z.union([z.string(), z.array(z.string())]).nullish(),
  target_parameters: z.array(z.string()).nullish(),
  exclude_modules: z.unknown().optional(),
  layers_to_transform: z.unknown().optional(),
  modules_to_save: z.array(z.string()).nullish(),
  ensure_weight_tying: z.boolean().nullish(),
  base_model_name_or_path: z.string().nullish(),
  revision: z.string().nullish(),
});

export type AdapterConfig = z.infer<typeof adapterSchema> & { file: string };

export function parseAdapterConfig(raw: Record<string, unknown>, file: string): AdapterConfig {
  const refuse = (kind: string): never => {
    throw new InputError(
      `${file} describes ${kind}; only LoRA, rsLoRA and DoRA are merged on reading. ` +
        "Merge it with PEFT's merge_and_unload, and give the saved model instead.",
    );
  };
  if (raw.peft_type !== "LORA")
    refuse(typeof raw.peft_type === "string" ? `a ${raw.peft_type} adapter` : "no peft_type");
  for (const [setting, kind] of Object.entries(UNSUPPORTED_SETTINGS)) {
    const value = raw[setting];
    if (Array.isArray(value) ? value.length > 0 : value) refuse(`${kind} (${setting})`);
  }
  if (!PLAIN_INITIALISATIONS.includes(raw.init_lora_weights)) {
    refuse(`an adapter that may have changed its base (init_lora_weights is ${JSON.stringify(raw.init_lora_weights)})`);
  }
  const parsed = adapterSchema.safeParse(raw);
  if (parsed.success) return { ...parsed.data, file };
  const [{ path, message }] = parsed.error.issues;
  throw new InputError(
    `${file} has a bad value for ${path.join(".")} (${message}). Mend it, or save the adapter again.`,
  );
}

interface Scaling {
  rank: number;
  scale: number;
}

/** `modules` are paths in the model as it was trained, such as `model.layers.0.mlp.up_proj`. */
export function scalingOf(config: AdapterConfig, modules: string[]): Scaling[] {
  function lookUp(): Scaling[] {
    const [rankOf, alphaOf] = [config.rank_pattern, config.alpha_pattern].map((patterns) => matcherOf(patterns ?? {}));
    return modules.map((module) => {
      const rank = rankOf(module) ?? config.r;
      return { rank, scale: (alphaOf(module) ?? config.lora_alpha) / (config.use_rslora ? Math.sqrt(rank) : rank) };
    });
  }
  try {
    // The patterns are regular expressions from the file, and this is Node's way to put a time limit on one.
    return runInNewContext("lookUp()", { lookUp }, { timeout: PATTERN_TIME_LIMIT_MS });
  } catch (error) {
    throw new InputError(
      `${config.file} has a rank_pattern or alpha_pattern that cannot be used (${messageOf(error)}). ` +
        "Write its keys as plain module names.",
    );
  }
}

/** The first pattern that matches the end of a module's path gives its value. */
function matcherOf(patterns: Record<string, number>): (module: string) => number | undefined {
  // The u flag rejects Python-only escapes such as \Z, which would otherwise match a letter.
  const compiled = Object.entries(patterns).map(([key, value]) => ({
    end: new RegExp(`(^|\\.)(${key})$`, "u"),
    value,
  }));
  return (module) => compiled.find(({ end }) => end.test(module))?.value;
}
