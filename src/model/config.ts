// Settles the quirks of config.json once: the family, its own key names, its defaults, and keys that we must refuse.
import type { z } from "zod";
import { type Config, configSchema, familySchema, NEUTRAL_VALUES } from "../families/config-keys.js";
import { FAMILIES } from "../families/families.js";
import type { Family } from "../families/family.js";
import { InputError } from "../support/errors.js";

export function readConfig(raw: Record<string, unknown>, file: string): { family: Family; config: Config } {
  const family = FAMILIES.get(String(raw.model_type));
  if (!family) {
    const experts = Object.keys(raw).some((key) => key.endsWith("_experts")) ? ", a mixture of experts" : "";
    throw new InputError(
      `${file} has model_type ${JSON.stringify(raw.model_type)}${experts}, which is not supported. ` +
        `Use a model of one of these types: ${[...FAMILIES.keys()].join(", ")}.`,
    );
  }
  const reads = (key: string): boolean => family.defaults[key] !== undefined || !!family.renames?.[key];
  for (const [key, neutral] of Object.entries(NEUTRAL_VALUES)) {
    // Qwen2 has its biases whether or not a config says so.
    const implied = key === "attention_bias" && family.biases !== undefined;
    if (reads(key) || implied || (raw[key] ?? neutral) === neutral) continue;
    throw new InputError(
      `${file} sets ${key} to ${JSON.stringify(raw[key])}, which would change the arithmetic and is not supported for ` +
        `${raw.model_type}. If the model was trained without it, remove the key.`,
    );
  }
  const values = { ...family.defaults, ...raw };
  for (const [own, common] of Object.entries(family.renames ?? {})) {
    if (values[own] !== undefined) values[common] = values[own] ?? raw[common] ?? null;
  }
  const familyValues = Object.fromEntries(Object.entries(values).filter(([key]) => reads(key)));
  const config = { ...parseSettings(configSchema, values, file), ...parseSettings(familySchema, familyValues, file) };
  const refuse = (cause: string): InputError =>
    new InputError(`${file} ${cause}. Use the config that was published with the base model.`);
  return { family, config: { ...config, ...family.settle?.(config, refuse) } };
}

export function parseSettings<Schema extends z.ZodType>(
  schema: Schema,
  values: Record<string, unknown>,
  file: string,
): z.infer<Schema> {
  const parsed = schema.safeParse(values);
  if (parsed.success) return parsed.data;
  const problems = parsed.error.issues.map((issue) => {
    const key = String(issue.path[0]);
    return `${key} is ${JSON.stringify(values[key]) ?? "missing"} (${issue.message})`;
  });
  throw new InputError(`${file} cannot be used: ${problems.join("; ")}. Mend it, or use another model.`);
}
