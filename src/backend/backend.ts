// The one door to whatever does the arithmetic. Above it, values are buffers that nobody looks into, and only results
// are read. Calls take effect in the order in which they are made, but only `read` waits for the device.
import type { Graph, Program } from "../graph/graph.js";
import { product } from "../support/lists.js";
import type { Device, Engine, Precision } from "./settings.js";

declare const opaque: unique symbol;

/** Values that a backend holds. Whoever got one frees it, unless it is a view. */
export interface DeviceBuffer {
  readonly [opaque]: true;
}

/** A `Uint8Array` holds booleans. */
export interface HostArray {
  values: Float32Array | Int32Array | Uint8Array;
  shape: readonly number[];
}

/** A host array is sent with the one run that takes it. */
export type Inputs = Record<string, DeviceBuffer | HostArray>;
export type Buffers = Record<string, DeviceBuffer>;

/** Composite operators by name (engine/composite.ts). Each gives new buffers, and leaves its operands as they are. */
export type Composites = Record<string, (operands: DeviceBuffer[]) => Promise<DeviceBuffer[]>>;

/** Along the first axis: from `start` up to, not including, `end`. */
export interface Span {
  start: number;
  end: number;
}

export type Dtype = "F32" | "F16" | "BF16";

export const BYTES_PER_ELEMENT: Readonly<Record<Dtype, number>> = { F32: 4, F16: 2, BF16: 2 };

/** What a backend needs of a tensor. */
export interface Loadable {
  readonly shape: readonly number[];
  /** The type that holds these values exactly: the stored one, or F32 for values that are computed on reading. */
  readonly dtype: Dtype;
  /** The file to name in messages. */
  readonly file: string;
  /** Fills all of `target` with the values from `firstElement` on, in row-major order. */
  read(target: Float32Array, firstElement?: number): Promise<void>;
  /** Only for a tensor that lies in a file in that order. */
  readonly stored?: {
    path: string;
    /** Of the first element, in bytes. */
    position: number;
    /** The file's size, times and inode when it was first seen. */
    stamp: string;
    /** As `read`, but leaves the values in their own type. */
    read(target: Uint8Array, firstElement: number): Promise<void>;
  };
  /** Only for one whose values are `start` + `factor` · (`to` − `from`), rounded to `dtype`. A backend works them out. */
  readonly shift?: { start: Loadable | null; factor: number; to: Loadable; from: Loadable };
  /** Only for one that is stored as several of equal shape, one after another, as experts may be. */
  readonly parts?: readonly Loadable[];
  /** Only for one that is `table` outside these rows. */
  readonly spliced?: { table: Loadable; rows: Span };
  /** Only for a tensor that lives on a backend, as one in training does. */
  readonly resident?: { backend: Backend; buffer: DeviceBuffer };
}

/** Which keys the queries of one block may see: their own row's, and its ancestors' within the window. */
export interface Visibility {
  /** By row of the whole text. A row's parent is the row of the token before it, or -1. */
  parents: Int32Array;
  positions: Int32Array;
  block: Span;
  /** Rows of the block, ascending, counted from its start. */
  queries: Int32Array;
  /** The keys are `count` from earlier blocks, then the block's own. An earlier row's lie at its `places`, or at the row. */
  past: { count: number; places?: Int32Array };
  window: number | null;
}

/** How much a backend can hold, and the sizes at which it works best. */
export interface Budget {
  /** Bytes where the arithmetic is done. */
  memory: number;
  /** Of what the caller does not hold for good, the share that is not kept for weights. */
  workShare: number;
  /** The flag that sets `memory`. */
  memoryFlag: "--memory" | "--device-memory";
  hostMemory: number;
  /** Of an element that is held narrow. */
  narrowBytes: number;
  /** The most rows that a layer takes in one run, and in all its runs between two loads. */
  blockRows: number;
  chunkRows: number;
  /** Rows of the head in one run. */
  vocabularyRows: number;
  /** Elements in one run of work that does little with each, such as drift and the optimizer's. */
  pieceElements: number;
}

/** Says that values are only ever read in the run's precision, by a Gemm or by attention. They may then be held in it. */
export interface Narrowing {
  isNarrow?: boolean;
}

/** What a piece of work will ask of a backend that keeps weights. */
export interface Plan {
  /** It will load these over and over. As many as fit stay, at the cost of all others. */
  weights: Pick<Wanted, "tensor" | "isNarrow">[];
  /** The most that it takes besides those and its `zeros`. Default: the budget's `workShare`. */
  runBytes?: number;
}

export interface Backend {
  readonly engine: Engine;
  readonly device: Device;
  readonly precision: Precision;
  readonly budget: Budget;
  /** Whether this is the CPU in float32, against which all else is checked. */
  readonly isReference: boolean;
  /** A tensor's values, or some of its rows, in their own type. `runs` is about how many will take them. */
  load(tensor: Loadable, options?: { rows?: Span; runs?: number } & Narrowing): Promise<DeviceBuffer>;
  /** Whether so many rows of a table are better looked up in the whole of it than read one by one. */
  loadsWhole(table: Loadable, rows: number): boolean;
  /** A plan holds while its work runs, but for the time of any plan within. */
  withPlan<Result>(plan: Plan, work: () => Promise<Result>): Promise<Result>;
  /** The array must not change while the buffer lives. */
  upload(array: HostArray): DeviceBuffer;
  zeros(shape: readonly number[], options?: Narrowing): DeviceBuffer;
  /** The input that `TreeAttention` needs besides its queries, keys and values. */
  layOut(visibility: Visibility): DeviceBuffer;
  /** Some rows of a buffer, which share its memory. */
  view(buffer: DeviceBuffer, rows: Span): DeviceBuffer;
  /**
   * Inputs that the graph does not take are left out. Gives the outputs, but for those in `into`: they are written
   * there, even over an input that nothing reads afterwards.
   */
  run(program: Program, inputs: Inputs, into?: Buffers): Promise<Buffers>;
  /** The values as they are at this call. The buffer may be freed before they arrive. */
  read(buffer: DeviceBuffer): Promise<Float32Array>;
  /** Says that an output will be held over many runs. */
  keep(buffer: DeviceBuffer): void;
  clear(buffer: DeviceBuffer): void;
  free(...buffers: DeviceBuffer[]): void;
  /** The most that any process of this backend has held in main memory, added up. */
  peakMemory(): Promise<number>;
  close(): Promise<void>;
}

/** The one part of a tensor that holds all these rows, if there is one, and the rows within it. */
export function partHolding(
  { parts, spliced }: Loadable,
  { start, end }: Span,
): [part: Loadable, rows: Span] | undefined {
  if (spliced && end <= spliced.table.shape[0] && (end <= spliced.rows.start || start >= spliced.rows.end))
    return [spliced.table, { start, end }];
  if (!parts) return undefined;
  const [height] = parts[0].shape;
  const index = Math.floor(start / height);
  const rows = { start: start - index * height, end: end - index * height };
  return rows.end <= height ? [parts[index], rows] : undefined;
}

/** Of a tensor that a device keeps. Values that are computed on reading are float32. */
export function keptBytes({ tensor, isNarrow }: Plan["weights"][number], { narrowBytes }: Budget): number {
  const { shape, dtype, stored, parts } = tensor;
  const bytes = BYTES_PER_ELEMENT[stored || parts?.[0].stored ? dtype : "F32"];
  return product(shape) * (isNarrow ? Math.min(narrowBytes, bytes) : bytes);
}

export function listOf(values: HostArray["values"]): HostArray {
  return { values, shape: [values.length] };
}

export function rowsOfWidth(values: HostArray["values"], width: number): HostArray {
  return { values, shape: [values.length / width, width] };
}

export function scalarOf(value: number): HostArray {
  return { values: Float32Array.of(value), shape: [] };
}

/** Reads and frees a run's outputs. Await the promise late, so that the device always has work waiting. */
export function collect(backend: Backend, outputs: Buffers): Promise<Record<string, Float32Array>> {
  const entries = Object.entries(outputs).map(async ([name, buffer]) => [name, await backend.read(buffer)]);
  backend.free(...Object.values(outputs));
  return awaitedLater(Promise.all(entries).then(Object.fromEntries));
}

/** Node ends the process over a promise that fails while nobody waits for it yet. */
export function awaitedLater<Value>(promise: Promise<Value>): Promise<Value> {
  promise.catch(() => {});
  return promise;
}

/** `total` rows in as few spans of about equal size as leave none longer than `most`. */
export function spansOf(total: number, most: number): Span[] {
  return evenSpans(total, Math.ceil(total / most));
}

/** The rows of an array of this shape, for work that does little with each element. */
export function piecesOf(shape: readonly number[], { pieceElements }: Budget): Span[] {
  return spansOf(shape[0], Math.ceil(pieceElements / product(shape.slice(1))));
}

export function evenSpans(total: number, count: number): Span[] {
  const edge = (index: number): number => Math.floor((index * total) / count);
  return Array.from({ length: count }, (_, index) => ({ start: edge(index), end: edge(index + 1) }));
}

export const COPY: Program = { key: "copy", build: (graph) => graph.output("copy", graph.input("values")) };

export const GATHER: Program = {
  key: "gather",
  build: (graph) => graph.output("picked", graph.gather(graph.input("values"), graph.input("rows", "int32"))),
};

/** A tensor, or some of its rows, that a program takes as its input `localName`. */
export interface Wanted extends Narrowing {
  localName: string;
  tensor: Loadable;
  rows?: Span;
}

export function loadAll(backend: Backend, wanted: readonly Wanted[], runs?: number): Promise<Buffers> {
  const entries = wanted.map(async ({ localName, tensor, rows, isNarrow }) => [
    localName,
    await backend.load(tensor, { rows, runs, isNarrow }),
  ]);
  return awaitedLater(Promise.all(entries).then(Object.fromEntries));
}

/** Gives each step's weights in turn, and reads the next one's while the caller runs this one. */
export async function* loadInTurn<Step>(
  backend: Backend,
  steps: readonly Step[],
  wantedBy: (step: Step) => Wanted[],
  runs?: number,
): AsyncGenerator<[Step, Buffers]> {
  let next: Promise<Buffers> | undefined;
  for (const [index, step] of steps.entries()) {
    const weights = await (next ?? loadAll(backend, wantedBy(step), runs));
    next = index + 1 < steps.length ? loadAll(backend, wantedBy(steps[index + 1]), runs) : undefined;
    yield [step, weights];
    backend.free(...Object.values(weights));
  }
}

/** `span`, moved on by so many rows. */
export function offsetSpan({ start, end }: Span, by: number): Span {
  return { start: start + by, end: end + by };
}

/** Writes a tensor's values into a buffer of its shape, a piece at a time. */
export async function copyInto(backend: Backend, tensor: Loadable, buffer: DeviceBuffer): Promise<void> {
  for (const rows of piecesOf(tensor.shape, backend.budget)) {
    const values = await backend.load(tensor, { rows });
    await backend.run(COPY, { values }, { copy: backend.view(buffer, rows) });
    backend.free(values);
  }
}

// Works out a blend of tensors where the arithmetic is done, in pieces that stay in the cache. A device that keeps the
// base and the checkpoint so needs nothing sent for any blend of the two.

/** `start` names the input that is moved, which in a blend is `from` again. */
function shiftProgram(start: string | null, dtype: Dtype): Program {
  const build = (graph: Graph): void => {
    const change = graph.multiply(graph.subtract(graph.input("to"), graph.input("from")), graph.input("factor"));
    const moved = start ? graph.add(graph.input(start), change) : change;
    graph.output("values", dtype === "F32" ? moved : graph.apply("RoundTo", [moved], { type: dtype }));
  };
  return { key: `shift ${start} ${dtype}`, build };
}

/** Fills `target`, a float32 buffer, with these rows of a tensor that has a `shift`. */
export async function fillShifted(backend: Backend, tensor: Loadable, rows: Span, target: DeviceBuffer): Promise<void> {
  const { start, factor, to, from } = tensor.shift as NonNullable<Loadable["shift"]>;
  const terms = Object.entries({ to, from, ...(start && start !== from && { start }) });
  const program = shiftProgram(start && (start === from ? "from" : "start"), tensor.dtype);
  const pieces = piecesOf(tensor.shape.with(0, rows.end - rows.start), backend.budget);
  const termsOf = (piece: Span): Wanted[] =>
    terms.map(([localName, term]) => ({ localName, tensor: term, rows: offsetSpan(piece, rows.start) }));
  for await (const [piece, inputs] of loadInTurn(backend, pieces, termsOf)) {
    await backend.run(program, { ...inputs, factor: scalarOf(factor) }, { values: backend.view(target, piece) });
  }
}
