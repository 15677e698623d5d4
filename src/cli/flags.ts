// The command line, made from the commands' declarations, so that flags and settings cannot drift apart.

import { InvalidArgumentError, Option, Command as Parser } from "commander";
import type { z } from "zod";
import { COMMANDS, type Command, MAIN_FLAGS, SHARED_GROUPS } from "../commands/declarations.js";
import { InputError } from "../support/errors.js";
import { kindOfPath, VERSION } from "../support/files.js";
import type { Reporter } from "../support/reporter.js";
import { flagOf, jsonSchemaOf, usageOf } from "../support/settings.js";

type JsonSchema = z.core.JSONSchema.JSONSchema;
type Settings = Record<string, unknown>;

/** `read` gives the settings from the arguments, the flags and any file. */
export type Act = (command: Command, read: () => Promise<object>, isJson: boolean) => Promise<void>;

export type Streams = Record<"stdout" | "stderr", NodeJS.WriteStream>;

const AMOUNTS = ["SIZE", "TIME", "N"];

/** For a command line of these `words`. Making flags takes a while, so only the commands among them get any. */
export function parserFor(words: readonly string[], reporter: Reporter, act: Act, streams: Streams = process): Parser {
  const program = new Parser("cptscope")
    .description("See what continued pre-training did to a language model. MODEL is a folder, or a Hugging Face name.")
    .version(VERSION)
    .configureOutput({ writeOut: (text) => streams.stdout.write(text), writeErr: (text) => streams.stderr.write(text) })
    .exitOverride();
  for (const command of COMMANDS) {
    const { name, description = "", examples, schema, readFile } = command;
    const usage = [name, ...Object.values(schema.shape).flatMap((field) => usageOf(field).argument ?? [])];
    const lines = examples.map((example) => `  cptscope ${example}`);
    const parser = program
      .command([...usage, ...(readFile ? ["[FILE]"] : [])].join(" "), { hidden: !description })
      .description(description)
      .addHelpText("after", `\nExample${lines.length > 1 ? "s" : ""}:\n${lines.join("\n")}`);
    parser.action(() => act(command, () => settingsOf(command, parser), !!parser.opts().json));
    if (words.includes(name)) addFlags(parser, command, reporter);
    parser.optionsGroup("Output:").option("--json", "Print the result as one JSON value.");
    parser.helpOption("-h, --help", "Print this help.");
  }
  return program;
}

/** A flag that is not given stays undefined, so that a file's value or the schema's default holds. */
function addFlags(parser: Parser, { schema, readFile, groups }: Command, reporter: Reporter): void {
  const { properties = {}, required = [] } = jsonSchemaOf(schema);
  const all = Object.keys(properties).filter((key) => key !== "formatVersion" && !usageOf(schema.shape[key]).argument);
  const listed = [groups ?? {}, SHARED_GROUPS].flatMap((some) => Object.entries<string[]>(some));
  const headingOf = (key: string): string => listed.find(([, keys]) => keys.includes(key))?.[0] ?? MAIN_FLAGS;
  const inOrder = [...listed.flatMap(([, keys]) => keys), ...all].filter((key) => all.includes(key));
  for (const key of new Set([...inOrder.filter((own) => headingOf(own) === MAIN_FLAGS), ...inOrder])) {
    const property = properties[key] as JsonSchema;
    const { flag = flagOf(key), value: named } = usageOf(schema.shape[key]);
    const hasDefault = property.default !== undefined && property.default !== false;
    const need = required.includes(key) ? `Required${readFile ? ", here or in FILE" : ""}. ` : "";
    const help = `${need}${property.description ?? ""}${hasDefault ? ` Default: ${property.default}.` : ""}`;
    parser.optionsGroup(`${headingOf(key)}:`);
    if (property.type === "boolean") {
      const opposite = new Option(flag.replace("--", "--no-")).hideHelp(!help.includes("Default"));
      parser.option(flag, help).addOption(opposite);
      watchRepeats(parser, [flag.slice(2), opposite.name()], true, reporter);
      continue;
    }
    const { type } = (property.items ?? property) as JsonSchema;
    const isNumber = type === "number" || type === "integer";
    const value = named ?? (type === "integer" ? "N" : isNumber ? "X" : "NAME");
    const option = new Option(`${flag} <${value}>`, help);
    if (property.enum) option.choices(property.enum.map(String));
    if (isNumber) option.argParser<unknown>(option.variadic ? addNumber : parseNumber);
    parser.addOption(option);
    const isSetting = isNumber || !!property.enum || key === "device" || AMOUNTS.includes(value);
    if (!option.variadic) watchRepeats(parser, [option.name()], isSetting, reporter);
  }
}

function parseNumber(text: string): number {
  const number = text.trim() === "" ? Number.NaN : Number(text.replaceAll("_", ""));
  if (Number.isFinite(number)) return number;
  throw new InvalidArgumentError("It must be a number.");
}

function addNumber(text: string, earlier: unknown = []): number[] {
  return [...(earlier as number[]), parseNumber(text)];
}

/**
 * A flag of one value, given again with another. Scripts override a setting in that way, so there the last one counts.
 * But whoever names a second task, model or selector expects both to be used.
 */
function watchRepeats(parser: Parser, flags: string[], isSetting: boolean, reporter: Reporter): void {
  let earlier: string | undefined;
  for (const flag of flags) {
    parser.on(`option:${flag}`, (value?: string) => {
      const given = value === undefined ? `--${flag}` : `--${flag} ${value}`;
      if (earlier !== undefined && earlier !== given) {
        if (!isSetting) {
          const remedy = parser.options.some((own) => own.name() === flag && own.flags.includes("SELECTOR"))
            ? "Join the two with +."
            : "Keep one, or run the command once for each.";
          throw new InputError(`${parser.name()} takes one --${flag}, but got ${earlier} and ${given}. ${remedy}`);
        }
        reporter.notice(`${given} overrides ${earlier}.`);
      }
      earlier = given;
    });
  }
}

async function settingsOf({ schema, readFile }: Command, parser: Parser): Promise<object> {
  const [places, settings]: [unknown[], Settings] = [[...parser.processedArgs], {}];
  const { required = [] } = jsonSchemaOf(schema);
  const flagValue = (key: string): unknown =>
    parser.getOptionValue(new Option(usageOf(schema.shape[key]).flag ?? flagOf(key)).attributeName());
  let file = readFile && (places.pop() as string | undefined);
  for (const [key, field] of Object.entries(schema.shape)) {
    const { argument, flag = flagOf(key), fromWords, takesNames } = usageOf(field);
    const value = argument ? places.shift() : flagValue(key);
    if (value === undefined) continue;
    const words = value as string[];
    // In `study --target gle my-study.yaml`, the flag has taken the file for a language.
    const lacksFile = takesNames && file === undefined && required.some((own) => flagValue(own) === undefined);
    if (lacksFile && words.length > 1 && (await kindOfPath(words[words.length - 1])) === "file") file = words.pop();
    settings[key] = fromWords ? fromWords(words, flag) : value;
  }
  return readFile && file !== undefined ? readFile(file, settings) : settings;
}
