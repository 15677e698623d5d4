import { CST, type Document, isMap, Lexer, LineCounter, Parser, parseDocument, visit } from "yaml";
import { InputError, messageOf } from "../support/errors.js";
import { isRecord } from "../support/files.js";
import { MEBI, readLines } from "./text-file.js";

const MAX_CHARACTERS = MEBI;
const MAX_DEPTH = 32;
const MAX_ALIAS_USES = 100;

interface YamlOptions {
  /** Keys whose maps are read as lists of their values: JavaScript objects reorder keys that are numbers. */
  listKeys?: string[];
  /** Another way to go on from a file that has tags. */
  wayOut?: string;
}

/** Reads YAML 1.2 with merge keys, so `1e-4` is a number and `no` is Norwegian. Tags such as `!function` are refused. */
export async function readYamlFile(path: string, options: YamlOptions = {}): Promise<Record<string, unknown>> {
  const text = `${(await readLines(path, MAX_CHARACTERS)).join("\n")}\n`;
  const tooDeep = new InputError(`${path} nests more than ${MAX_DEPTH} levels deep, the limit. Flatten it.`);
  if (isNestedTooDeep(text)) throw tooDeep;
  const parse = (source: string): { document: Document; lineCounter: LineCounter } => {
    const lineCounter = new LineCounter();
    return { document: parseDocument(source, { merge: true, lineCounter, logLevel: "error" }), lineCounter };
  };
  const written = parse(text);
  const indented = written.document.errors.length > 0 ? parse(withQuotesIndented(text)) : written;
  const { document, lineCounter } = indented.document.errors.length === 0 ? indented : written;
  const [problem] = document.errors;
  if (problem) {
    const cause = problem.code === "MULTIPLE_DOCS" ? 'it holds several documents, split by "---"' : problem.message;
    throw new InputError(
      `${path} is not valid YAML: ${cause.split("\n")[0].replace(/:$/, "")}. Mend it and try again.`,
    );
  }
  visit(document, {
    Node(_, { tag, range }) {
      if (!tag || /^tag:yaml\.org,2002:(str|int|float|bool|null|seq|map)$/.test(tag)) return;
      throw new InputError(
        `${path}, line ${lineCounter.linePos(range?.[0] ?? 0).line}, uses ${tag.replace("tag:yaml.org,2002:", "!!")}, ` +
          `which is not supported: no code is run from a file. Write a plain value or a template, or prepare the data first. ${options.wayOut ?? ""}`.trim(),
      );
    },
  });
  visit(document, {
    Pair(_, pair) {
      if (!options.listKeys?.includes(String(pair.key)) || !isMap(pair.value)) return;
      pair.value = document.createNode(pair.value.items.map((item) => item.value));
    },
  });
  let value: unknown;
  try {
    value = document.toJS({ maxAliasCount: MAX_ALIAS_USES });
  } catch (error) {
    throw new InputError(
      `${path} has an alias that is unknown or used over ${MAX_ALIAS_USES} times (${messageOf(error)}). Write the values out.`,
    );
  }
  if (!isRecord(value)) throw new InputError(`${path} must hold settings, one "key: value" to a line.`);
  // Aliases can nest further than the text does, or contain themselves.
  if (exceedsDepth(value, MAX_DEPTH)) throw tooDeep;
  return value;
}

/** PyYAML lets a quoted value go on at the start of the next line. Indenting that line does not change the value. */
function withQuotesIndented(text: string): string {
  const quotedValue = /^([ -]*)(?:[\w.]+: +)?(?:'[^']*(?:''[^']*)*'|"[^"\\]*(?:\\.[^"\\]*)*")(?= *(?:#|$))/gms;
  return text.replace(quotedValue, (whole, lead: string) => whole.replaceAll("\n", `\n${" ".repeat(lead.length + 1)}`));
}

/** Watches the parser's own stack, so that the recursive steps after it never see a deep document. */
function isNestedTooDeep(text: string): boolean {
  const parser = new Parser();
  for (const lexeme of new Lexer().lex(text)) {
    Array.from(parser.next(lexeme));
    if (parser.stack.filter(CST.isCollection).length > MAX_DEPTH) return true;
  }
  return false;
}

function exceedsDepth(value: unknown, allowed: number): boolean {
  if (typeof value !== "object" || value === null) return false;
  return allowed === 0 || Object.values(value).some((inner) => exceedsDepth(inner, allowed - 1));
}
