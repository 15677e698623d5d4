// A command's flags are made from the schema of its settings, so the two cannot drift apart.
import { type Command, InvalidArgumentError, Option } from "commander";
import { z } from "zod";
import { InputError } from "../support/errors.js";

type JsonSchema = z.core.JSONSchema.JSONSchema;

export interface FlagOptions {
  /** Keys that are arguments, or that only a file can hold. */
  omit?: string[];
  /** By key: what to call the value in the help, such as `MODEL`. A trailing `...` makes the flag take several. */
  values?: Record<string, string>;
}

const COMMON_VALUES: Record<string, string> = {
  base: "MODEL",
  out: "DIR",
  study: "DIR",
  memory: "SIZE",
  deviceMemory: "SIZE",
};

function parseNumber(text: string): number {
  const number = text.trim() === "" ? Number.NaN : Number(text.replaceAll("_", ""));
  if (Number.isFinite(number)) return number;
  throw new InvalidArgumentError("It must be a number.");
}

/** A flag that is not given stays undefined, so that a file's value or the schema's default holds. */
export function addFlags(command: Command, schema: z.ZodType, { omit = [], values = {} }: FlagOptions = {}): Command {
  const { properties = {} } = z.toJSONSchema(schema, { io: "input", unrepresentable: "any" });
  for (const [key, property] of Object.entries(properties) as [string, JsonSchema][]) {
    if (omit.includes(key) || key === "formatVersion") continue;
    const flag = key.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`);
    const hasDefault = property.default !== undefined && property.default !== false;
    const help = `${property.description ?? ""}${hasDefault ? ` Default: ${property.default}.` : ""}`;
    if (property.type === "boolean") {
      command.option(`--${flag}`, help).addOption(new Option(`--no-${flag}`).hideHelp(!help.includes("Default")));
      continue;
    }
    const isNumber = property.type === "number" || property.type === "integer";
    const value = values[key] ?? COMMON_VALUES[key] ?? (property.type === "integer" ? "N" : isNumber ? "X" : "NAME");
    const option = new Option(`--${flag} <${value}>`, help);
    if (property.enum) option.choices(property.enum.map(String));
    command.addOption(isNumber ? option.argParser(parseNumber) : option);
  }
  return command;
}

/** Reads `LANG=FILE` values. */
export function textsByLanguage(values: string[] | undefined): Record<string, string> | undefined {
  if (!values) return undefined;
  const texts = new Map<string, string>();
  for (const value of values) {
    const [, language, file] = /^([^=]+)=(.+)$/s.exec(value) ?? [];
    if (!file) throw new InputError(`--text takes LANG=FILE, such as gle=irish.txt, not "${value}".`);
    if (texts.has(language)) throw new InputError(`--text names ${language} twice. Put its files in one folder.`);
    texts.set(language, file);
  }
  return Object.fromEntries(texts);
}
