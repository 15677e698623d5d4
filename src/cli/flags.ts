// A command's flags are made from the schema of its settings, so the two cannot drift apart.

import { type Command, InvalidArgumentError, Option } from "commander";
import { z } from "zod";
import { InputError } from "../support/errors.js";
import { flagOf } from "../support/settings.js";
import { TASK_FORMS } from "../tasks/task-names.js";
import { reporter } from "./command.js";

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

const SIZES = ["SIZE", "TIME", "N"];

export function parseNumber(text: string): number {
  const number = text.trim() === "" ? Number.NaN : Number(text.replaceAll("_", ""));
  if (Number.isFinite(number)) return number;
  throw new InvalidArgumentError("It must be a number.");
}

/** A flag that is not given stays undefined, so that a file's value or the schema's default holds. */
export function addFlags(command: Command, schema: z.ZodType, { omit = [], values = {} }: FlagOptions = {}): Command {
  const { properties = {} } = z.toJSONSchema(schema, { io: "input", unrepresentable: "any" });
  for (const [key, property] of Object.entries(properties) as [string, JsonSchema][]) {
    if (omit.includes(key) || key === "formatVersion") continue;
    const flag = flagOf(key).slice(2);
    const hasDefault = property.default !== undefined && property.default !== false;
    const help = `${property.description ?? ""}${hasDefault ? ` Default: ${property.default}.` : ""}`;
    if (property.type === "boolean") {
      command.option(`--${flag}`, help).addOption(new Option(`--no-${flag}`).hideHelp(!help.includes("Default")));
      watchRepeats(command, [flag, `no-${flag}`], true);
      continue;
    }
    const isNumber = property.type === "number" || property.type === "integer";
    const value = values[key] ?? COMMON_VALUES[key] ?? (property.type === "integer" ? "N" : isNumber ? "X" : "NAME");
    const option = new Option(`--${flag} <${value}>`, help);
    if (property.enum) option.choices(property.enum.map(String));
    command.addOption(isNumber ? option.argParser(parseNumber) : option);
    if (!option.variadic)
      watchRepeats(command, [flag], isNumber || !!property.enum || key === "device" || SIZES.includes(value));
  }
  return command;
}

/**
 * A flag of one value, given again with another. Scripts override a setting in that way, so there the last one counts.
 * But whoever names a second task, model or selector expects both to be used.
 */
function watchRepeats(command: Command, flags: string[], isSetting: boolean): void {
  let earlier: string | undefined;
  for (const flag of flags) {
    command.on(`option:${flag}`, (value?: string) => {
      const given = value === undefined ? `--${flag}` : `--${flag} ${value}`;
      if (earlier !== undefined && earlier !== given) {
        if (!isSetting) {
          const remedy = command.options.some((own) => own.name() === flag && own.flags.includes("SELECTOR"))
            ? "Join the two with +."
            : "Keep one, or run the command once for each.";
          throw new InputError(`${command.name()} takes one --${flag}, but got ${earlier} and ${given}. ${remedy}`);
        }
        reporter.notice(`${given} overrides ${earlier}.`);
      }
      earlier = given;
    });
  }
}

export function addTaskFlag(command: Command): Command {
  return command.option("--task <TASK...>", `Each is ${TASK_FORMS}.`);
}

/** Reads `NAME=VALUE` values. `remedy` is for a name that comes twice. */
export function namedValues(
  entries: string[] | undefined,
  { flag, form, remedy }: { flag: string; form: string; remedy: string },
): Record<string, string> | undefined {
  if (!entries) return undefined;
  const values = new Map<string, string>();
  for (const entry of entries) {
    const [, name, value] = /^([^=]+)=(.+)$/s.exec(entry) ?? [];
    if (!value) throw new InputError(`${flag} takes ${form}, not "${entry}".`);
    if (values.has(name)) throw new InputError(`${flag} names ${name} twice. ${remedy}`);
    values.set(name, value);
  }
  return Object.fromEntries(values);
}

export function textsByLanguage(entries: string[] | undefined, flag = "--text"): Record<string, string> | undefined {
  const form = "LANG=FILE, such as gle=irish.txt";
  return namedValues(entries, { flag, form, remedy: "Put its files in one folder." });
}
