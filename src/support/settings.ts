// Checks what users write in study files, recipes and flags, and says what is wrong in their own words.
import { closest, distance } from "fastest-levenshtein";
import { z } from "zod";
import { InputError } from "./errors.js";
import { isRecord } from "./files.js";

/** `where` names the file, or the command whose flags these are. Lists every problem at once. */
export function parseUserSettings<Schema extends z.ZodType>(
  schema: Schema,
  values: unknown,
  where: string,
): z.infer<Schema> {
  const parsed = schema.safeParse(values, { reportInput: true });
  if (parsed.success) return parsed.data;
  const problems = parsed.error.issues.flatMap(innermost).flatMap((issue) => {
    const path = issue.path.join(".");
    if (issue.code === "unrecognized_keys") {
      const known = keysIn(z.toJSONSchema(schema, { io: "input", unrepresentable: "any" }));
      return issue.keys.map((key) => `"${path ? `${path}.` : ""}${key}" is not a setting.${suggestion(key, known)}`);
    }
    if (issue.code === "custom") return path ? `"${path}": ${issue.message}` : issue.message;
    if (issue.input === undefined) return `"${path}" is missing. Give it in the file or as a flag.`;
    return `"${path}" cannot be ${JSON.stringify(issue.input).slice(0, 80)}. ${issue.message}.`;
  });
  throw new InputError(`${where}: ${problems.length > 1 ? "\n  " : ""}${problems.join("\n  ")}`);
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
export const memorySize = z.union([z.number(), z.string()]).transform((size, context): number => {
  const found = /^\s*(\d+(?:\.\d+)?)\s*([kmgt]?)(?:i?b)?\s*$/i.exec(String(size));
  const bytes = found ? Number(found[1]) * 1024 ** UNITS.indexOf(found[2].toLowerCase()) : 0;
  if (bytes < 2 ** 20) context.addIssue({ code: "custom", message: `give a size such as 4GB or 512MB, not ${size}.` });
  return Math.floor(bytes);
});

export function formatBytes(bytes: number): string {
  return bytes >= 2 ** 30 ? `${(bytes / 2 ** 30).toFixed(1)} GB` : `${Math.ceil(bytes / 2 ** 20)} MB`;
}

/** `--loss-bytes` for `lossBytes`. */
export function flagOf(key: string): string {
  return `--${key.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`)}`;
}
