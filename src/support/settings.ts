// Checks what users write in study files, recipes and flags, and says what is wrong in their own words.

import { closest, distance } from "fastest-levenshtein";
import { z } from "zod";
import { InputError } from "./errors.js";
import { isRecord } from "./files.js";
import { groupBy } from "./lists.js";

/** What a setting's `.meta` may say beside its description. */
interface Usage {
  /** It is given as this argument, such as `<MODEL>`, in place of a flag. */
  argument?: string;
  /** The flag, where that is not the key: `--task` for `tasks`. */
  flag?: string;
  /** What the help calls its value. A trailing `...` makes the flag take several. */
  value?: string;
  /** Makes the setting from the flag's several words. */
  fromWords?(words: string[], flag: string): unknown;
  /** Its words are names, so a last one that is a file is the command's FILE, which the flag has swallowed. */
  takesNames?: boolean;
  /** Each string in it may be a path, which in a settings file is relative to the file's `folder`. */
  locate?(text: string, folder: string): Promise<string>;
}

declare module "zod" {
  interface GlobalMeta extends Usage {}
}

const USAGE_KEYS: (keyof Usage)[] = ["argument", "flag", "value", "fromWords", "takesNames", "locate"];

/** Without what makes it optional, or gives it a default. */
export function unwrapped(field: z.ZodType): z.ZodType {
  return "innerType" in field.def ? unwrapped(field.def.innerType as z.ZodType) : field;
}

export function usageOf(field: z.ZodType): Usage {
  return {
    ...("innerType" in field.def && usageOf(field.def.innerType as z.ZodType)),
    ...z.globalRegistry.get(field),
  } as Usage;
}

/** Of what users write. */
export function jsonSchemaOf(schema: z.ZodType): z.core.JSONSchema.JSONSchema {
  return z.toJSONSchema(schema, {
    io: "input",
    override({ jsonSchema }) {
      for (const key of USAGE_KEYS) delete jsonSchema[key];
    },
  });
}

/** Reads words of the form `NAME=VALUE`. `remedy` is for a name that comes twice. */
export function readNamedValues(words: string[], flag: string, form: string, remedy: string): Record<string, string> {
  const values = new Map<string, string>();
  for (const word of words) {
    const [, name, value] = /^([^=]+)=(.+)$/s.exec(word) ?? [];
    if (!value) throw new InputError(`${flag} takes ${form}, not "${word}".`);
    if (values.has(name)) throw new InputError(`${flag} names ${name} twice. ${remedy}`);
    values.set(name, value);
  }
  return Object.fromEntries(values);
}

/** The usage of a map, whose flag takes such words. */
export function namedValues(form: string, example: string, remedy: string): Usage {
  return {
    value: `${form}...`,
    fromWords: (words, flag) => readNamedValues(words, flag, `${form}, such as ${example}`, remedy),
  };
}

/**
 * Lists every problem at once. `where` names the command or the file. A function names what is to blame for a key, or
 * with none, for keys that clash.
 */
export function parseUserSettings<Schema extends z.ZodObject>(
  schema: Schema,
  values: unknown,
  where: string | ((key?: string) => string),
): z.infer<Schema> {
  const parsed = schema.safeParse(values, { reportInput: true });
  if (parsed.success) return parsed.data;
  const blame = (key?: PropertyKey): string => (typeof where === "string" ? where : where(key?.toString()));
  const problems = parsed.error.issues.flatMap(innermost).flatMap((issue) => {
    const path = issue.path.join(".");
    if (issue.code !== "unrecognized_keys") return { source: blame(issue.path[0]), text: problemText(issue, schema) };
    const known = keysIn(jsonSchemaOf(schema));
    return issue.keys.map((key) => ({
      source: blame(issue.path[0] ?? key),
      text: `"${path ? `${path}.` : ""}${key}" is not a setting.${suggestion(key, known)}`,
    }));
  });
  const lists = [...groupBy(problems, ({ source }) => source)].map(
    ([source, own]) => `${source}: ${own.length > 1 ? "\n  " : ""}${own.map(({ text }) => text).join("\n  ")}`,
  );
  throw new InputError(lists.join("\n"));
}

function problemText(issue: z.core.$ZodIssue, { shape }: z.ZodObject): string {
  const path = issue.path.join(".");
  if (issue.code === "custom") return path ? `"${path}": ${issue.message}` : issue.message;
  if (issue.input !== undefined)
    return `"${path}" cannot be ${JSON.stringify(issue.input).slice(0, 80)}. ${issue.message}.`;
  if (!Object.hasOwn(shape, path)) return `"${path}" is missing. Add it.`;
  const { argument, flag = flagOf(path), value = "" } = usageOf(shape[path]);
  return `"${path}" is missing. Give ${argument ?? `${flag} ${value.replace("...", "")}`.trim()}.`;
}

/** Where a name or a map may stand, the fault in a map's keys says more than that it is neither. */
function innermost(issue: z.core.$ZodIssue): z.core.$ZodIssue[] {
  if (issue.code !== "invalid_union" || issue.message !== "Invalid input" || !isRecord(issue.input)) return [issue];
  const maps = issue.errors.filter((own) => !own.some(({ code, path }) => code === "invalid_type" && !path.length));
  if (maps.length !== 1) return [issue];
  return maps[0].flatMap((inner) => innermost({ ...inner, path: [...issue.path, ...inner.path] }));
}

function keysIn(schema: unknown): string[] {
  if (Array.isArray(schema)) return schema.flatMap(keysIn);
  if (!isRecord(schema)) return [];
  const own = isRecord(schema.properties) ? Object.keys(schema.properties) : [];
  return [...own, ...Object.values(schema).flatMap(keysIn)];
}

function suggestion(key: string, known: string[]): string {
  const best = closest(key, known);
  return best !== key && distance(key, best) <= Math.max(2, key.length / 3) ? ` Did you mean "${best}"?` : "";
}

const UNITS = ["", "k", "m", "g", "t"];

/** A number of bytes, or text such as `4GB` or `512M`, in powers of 1024 as Slurm counts them. */
export const memorySize = z
  .union([z.number(), z.string()])
  .transform((size, context): number => {
    const found = /^\s*(\d+(?:\.\d+)?)\s*([kmgt]?)(?:i?b)?\s*$/i.exec(String(size));
    const bytes = found ? Number(found[1]) * 1024 ** UNITS.indexOf(found[2].toLowerCase()) : 0;
    if (bytes < 2 ** 20)
      context.addIssue({ code: "custom", message: `give a size such as 4GB or 512MB, not ${size}.` });
    return Math.floor(bytes);
  })
  .meta({ value: "SIZE" });

export function formatBytes(bytes: number): string {
  if (bytes < 2 ** 20) return bytes < 2 ** 10 ? `${Math.ceil(bytes)} bytes` : `${Math.floor(bytes / 2 ** 10)} KB`;
  return bytes >= 2 ** 30 ? `${(bytes / 2 ** 30).toFixed(1)} GB` : `${Math.ceil(bytes / 2 ** 20)} MB`;
}

export function formatDuration(seconds: number): string {
  const whole = Math.round(seconds);
  if (whole < 60) return `${whole} s`;
  if (whole < 3600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  return `${Math.floor(whole / 3600)} h ${Math.floor(whole / 60) % 60} min`;
}

/** `--loss-bytes` for `lossBytes`. */
export function flagOf(key: string): string {
  return `--${key.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`)}`;
}

/** The arguments and flags that give these settings. Defaults are left out. */
export function commandWords({ shape }: z.ZodObject, settings: Record<string, unknown>): string[] {
  const wordsOf = (value: unknown): string[] => {
    if (Array.isArray(value)) return value.map((item) => wordsOf(item).join(","));
    if (!isRecord(value)) return [String(value)];
    return Object.entries(value).flatMap(([name, own]) => wordsOf(own).map((word) => `${name}=${word}`));
  };
  const [places, flags]: string[][] = [[], []];
  for (const [key, field] of Object.entries<z.ZodType>(shape)) {
    const value = settings[key];
    if (value === undefined || key === "formatVersion" || value === field.safeParse(undefined).data) continue;
    const { argument, flag = flagOf(key) } = usageOf(field);
    if (argument) places.push(...wordsOf(value));
    else if (typeof value === "boolean") flags.push(value ? flag : flag.replace("--", "--no-"));
    else if (wordsOf(value).length > 0) flags.push(flag, ...wordsOf(value));
  }
  return [...places, ...flags];
}
