// Jinja as lm-evaluation-harness sets it up: no trimming, unknown names are errors, values print as in Python.
// The library is made for chat templates and differs from Python in silent ways, so only what is known to
// agree is passed to it. The rest is done here or refused by name. Every step is charged to a budget.
import { Environment, Interpreter, parse, tokenize } from "@huggingface/jinja";
import { findColumn, type Row, shown } from "../data/columns.js";
import { MEBI } from "../data/text-file.js";
import { InputError, messageOf } from "../support/errors.js";
import { isRecord } from "../support/files.js";
import { range } from "../support/lists.js";
import { pythonFloat } from "../support/python-text.js";
import {
  PRINTING_FUNCTIONS,
  PYTHON_FILTERS,
  PYTHON_METHODS,
  PYTHON_OPERATORS,
  type PythonFunction,
  pythonText,
} from "./python-values.js";

const MAX_TEMPLATE_CHARACTERS = 20_000;
/** In characters handled; a step counts as `STEP_COST` of them. */
const MAX_WORK_PER_ROW = 4 * MEBI;
const MAX_WORK_IN_ALL = 1024 * MEBI;
const STEP_COST = 16;

const LIBRARY_METHODS = ["upper", "lower", "startswith", "endswith", "get", "items", "keys", "values"];
const LIBRARY_FILTERS = ["upper", "lower", "first", "last", "default", "int", "float", "abs", "map", "safe"];
const CONTROL_NODES = ["If", "For", "Set", "Comment"];
const REFUSED_NODES = ["Macro", "CallStatement", "FilterStatement"];
const CONSTANTS: Row = { true: true, false: false, none: null, True: true, False: false, None: null };

type Node = Row & { type: string };

interface Value {
  type: string;
  value: unknown;
}

// The library's declarations do not resolve under NodeNext, so the part that we extend is declared here.
const LibraryInterpreter: new (environment: Scope) => { evaluate(node: unknown, environment: Scope): Value } =
  Interpreter;
interface Scope {
  set(name: string, value: unknown): Value;
  setVariable(name: string, value: Value): Value;
}

function isNode(value: unknown): value is Node {
  return isRecord(value) && typeof value.type === "string";
}

function nameOf(node: unknown): string {
  return isRecord(node) ? String(node.value) : "";
}

/** A call of one of our functions, in place of what the library would do. */
function pythonCall(run: PythonFunction, args: unknown[]): Node {
  return { type: "PythonCall", run, args };
}

function rewriteCall(
  table: Map<string, PythonFunction>,
  allowed: string[],
  name: string,
  args: unknown[],
): Node | undefined {
  const run = table.get(name);
  if (!run && !allowed.includes(name)) throw new Error(`${shown(name)} is not supported`);
  if (run && args.some((arg) => isNode(arg) && /Keyword|Spread/.test(arg.type))) {
    throw new Error(`${shown(name)} takes its arguments by position here`);
  }
  return run && pythonCall(run, args);
}

/** Rebuilds the syntax tree from its leaves, and gathers the names that it reads. */
function rewrite(original: unknown, names: Set<string>): unknown {
  if (Array.isArray(original)) return original.map((inner) => rewrite(inner, names));
  if (original instanceof Map) return new Map([...original].map(([key, inner]) => [key, rewrite(inner, names)]));
  if (!isNode(original)) return original;
  if (REFUSED_NODES.includes(original.type)) throw new Error("macros, call blocks and filter blocks are not supported");
  if (original.type === "Identifier") names.add(nameOf(original));
  const node: Node = { type: original.type };
  for (const [key, inner] of Object.entries(original)) node[key] = rewrite(inner, names);
  for (const key of ["body", "alternate", "defaultBlock"]) {
    const block = node[key];
    if (!Array.isArray(block)) continue;
    node[key] = block.map((inner: Node) => (CONTROL_NODES.includes(inner.type) ? inner : { type: "Print", inner }));
  }
  const argsOf = (call: Node): unknown[] => (Array.isArray(call.args) ? call.args : []);
  if (node.type === "FilterExpression" && isNode(node.filter)) {
    const name = nameOf(node.filter.callee ?? node.filter);
    const call = rewriteCall(PYTHON_FILTERS, LIBRARY_FILTERS, name, [node.operand, ...argsOf(node.filter)]);
    return call ?? (name === "default" ? { ...node, operand: { type: "Optional", inner: node.operand } } : node);
  }
  if (node.type === "CallExpression" && isNode(node.callee) && node.callee.type === "MemberExpression") {
    const args = [node.callee.object, ...argsOf(node)];
    if (node.callee.computed || args.some((arg) => isNode(arg) && arg.type === "KeywordArgumentExpression")) {
      throw new Error("methods are called by name, with their arguments by position");
    }
    return rewriteCall(PYTHON_METHODS, LIBRARY_METHODS, nameOf(node.callee.property), args) ?? node;
  }
  if (
    node.type === "MemberExpression" &&
    node.computed &&
    isNode(node.property) &&
    node.property.type !== "SliceExpression"
  ) {
    // Python counts code points.
    return { ...node, object: pythonCall((value) => (typeof value === "string" ? [...value] : value), [node.object]) };
  }
  if (node.type === "TestExpression") return { ...node, operand: { type: "Optional", inner: node.operand } };
  const operator = node.type === "BinaryExpression" && PYTHON_OPERATORS.get(nameOf(node.operator));
  return operator ? pythonCall(operator, [node.left, node.right]) : node;
}

function wrap(value: unknown): Value {
  return new Environment().set("value", value);
}

class PythonInterpreter extends LibraryInterpreter {
  work = 0;

  private charge(amount: number): void {
    this.work += amount;
    if (this.work > MAX_WORK_PER_ROW) throw new Error(`it passed the limit of ${MAX_WORK_PER_ROW} characters of work`);
  }

  /** The plain value. Charging while walking it stops lists that hold one another many times over. */
  private unwrap({ type, value }: Value, isPrinted = false): unknown {
    // Plain values cannot tell 1.0 from 1, or a tuple from a list.
    if (isPrinted && (type === "TupleValue" || (type === "FloatValue" && Number.isInteger(value)))) {
      throw new Error("tuples, and whole floats such as 1.0, cannot be made into text here");
    }
    this.charge(STEP_COST + (typeof value === "string" ? value.length : 0));
    if (Array.isArray(value)) return value.map((inner) => this.unwrap(inner, isPrinted));
    if (value instanceof Map)
      return Object.fromEntries([...value].map(([key, inner]) => [key, this.unwrap(inner, isPrinted)]));
    return value ?? null;
  }

  /** JavaScript reads 1.0 as 1. `floats` names the fields, at any depth, whose numbers are floats. */
  withFloats(name: string, given: Value, floats: ReadonlySet<string>, environment: Scope): Value {
    const { type, value } = given;
    if (type === "IntegerValue" && floats.has(name))
      return super.evaluate({ type: "FloatLiteral", value }, environment);
    if (Array.isArray(value)) given.value = value.map((inner) => this.withFloats(name, inner, floats, environment));
    if (value instanceof Map)
      for (const [key, inner] of value) value.set(key, this.withFloats(key, inner, floats, environment));
    return given;
  }

  override evaluate(node: unknown, environment: Scope): Value {
    if (!isNode(node)) return super.evaluate(node, environment);
    const evaluate = (inner: unknown): Value => this.evaluate(inner, environment);
    if (node.type === "Optional") {
      const isLookup = isNode(node.inner) && ["Identifier", "MemberExpression"].includes(node.inner.type);
      return isLookup ? super.evaluate(node.inner, environment) : evaluate(node.inner);
    }
    let result: Value;
    if (node.type === "Print") {
      const inner = evaluate(node.inner);
      // Only `a if b` with no `else` gets here undefined, and it prints nothing.
      if (inner.type === "UndefinedValue") return inner;
      result = wrap(
        inner.type === "FloatValue" ? pythonFloat(Number(inner.value)) : pythonText(this.unwrap(inner, true)),
      );
    } else if (node.type === "PythonCall") {
      const args = (node.args as unknown[]).map(evaluate);
      const run = node.run as PythonFunction;
      const value = run(...args.map((arg) => this.unwrap(arg, PRINTING_FUNCTIONS.includes(run))));
      // JavaScript has one kind of number, but 1.0 + 1 must still print as 2.0.
      const isFloat = typeof value === "number" && args.some((arg) => arg.type === "FloatValue");
      result = isFloat ? evaluate({ type: "FloatLiteral", value }) : wrap(value);
    } else {
      result = super.evaluate(node, environment);
      if (result.type === "UndefinedValue" && node.type !== "SelectExpression") {
        throw new Error(`${shown(nameOf(node.property ?? node))} is not defined`);
      }
    }
    this.unwrap(result);
    return result;
  }
}

function boundedRange(...bounds: number[]): number[] {
  const [start, stop, step = 1] = bounds.length === 1 ? [0, bounds[0]] : bounds;
  const count = Math.max(0, Math.ceil((stop - start) / step));
  if (!(count <= 10_000)) throw new Error("a range may have at most 10000 numbers");
  return range(count).map((index) => start + index * step);
}

/** `label` names the file and key. The result renders one row; `place` names that row. */
export function compileTemplate(
  source: string,
  label: string,
  floats: ReadonlySet<string> = new Set(),
): (row: Row, place: string) => string {
  if (source.length > MAX_TEMPLATE_CHARACTERS) {
    throw new InputError(`${label} has more than ${MAX_TEMPLATE_CHARACTERS} characters, the limit for a template.`);
  }
  const names = new Set<string>();
  let program: unknown;
  try {
    // The library drops one last line feed, which the harness keeps.
    program = rewrite(parse(tokenize(`${source.replace(/\r\n?/g, "\n")}\n`)), names);
  } catch (error) {
    throw new InputError(
      `${label} cannot be used: ${messageOf(error)}. Simplify the template, or prepare the data first.`,
    );
  }
  let workInAll = 0;
  return (row, place) => {
    const globals = new Environment();
    for (const [name, value] of Object.entries({ ...CONSTANTS, range: boundedRange })) globals.set(name, value);
    const environment = new Environment(globals);
    const interpreter = new PythonInterpreter(environment);
    try {
      for (const name of names) {
        const column = findColumn(Object.keys(row), [name]);
        if (column === undefined) continue;
        environment.setVariable(name, interpreter.withFloats(column, wrap(row[column]), floats, environment));
      }
      const text = String(interpreter.evaluate(program, environment).value);
      workInAll += interpreter.work;
      if (workInAll > MAX_WORK_IN_ALL) throw new Error(`it passed ${MAX_WORK_IN_ALL} characters of work over all rows`);
      return text;
    } catch (error) {
      throw new InputError(
        `${label} failed on ${place}: ${messageOf(error)}. Mend the template; the row has ${shown(Object.keys(row))}.`,
      );
    }
  };
}
