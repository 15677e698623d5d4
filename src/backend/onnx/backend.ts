// The backend that needs no Python. Its buffers are arrays in main memory, whichever device does the products.

import { availableParallelism } from "node:os";
import { Graph, type Program } from "../../graph/graph.js";
import { cached, mapValues, product } from "../../support/lists.js";
import { peakResidentBytes } from "../../support/memory.js";
import {
  type Backend,
  type Budget,
  type Buffers,
  BYTES_PER_ELEMENT,
  COPY,
  type DeviceBuffer,
  type Dtype,
  fillShifted,
  type HostArray,
  type Inputs,
  type Loadable,
  type Plan,
  partHolding,
  piecesOf,
  type Span,
  type Visibility,
} from "../backend.js";
import { type BackendSettings, type Device, hostMemoryOf, type Precision } from "../settings.js";
import { PRODUCT } from "../speed.js";
import { bitsName, type Form, layoutOf, lower, type TileLayout } from "./lowering.js";
import { type Operand, Pool, release, Session } from "./sessions.js";

/** Matrix products reach full speed at about this many rows for every four threads; more would spill out of the cache. */
const BLOCK_ROWS = 1024;
/** Up to here, weights of half precision are widened by each run that takes them, which spares a copy. */
const [FEW_RUNS, FEW_ELEMENTS] = [2, 2 ** 23];
/** Up to so many rows of a stage's or the head's input, as in a step of generation, products are turned around. */
const FEW_ROWS = 64;
/** Programs with larger inputs get no arena: each session's would keep hundreds of megabytes. */
const ARENA_BYTES = 2 ** 27;

interface OnnxBuffer extends Operand {
  /** Set while `values` are bits of half precision. */
  half?: { type: Dtype; widensOnce: boolean };
  /** Weights that were worked out from stored ones, as a blend's are. */
  isComputed?: boolean;
  /** Where the memory goes when the buffer is freed. A view and an upload own none. */
  owner?: "pool" | "system";
  layout?: TileLayout;
}

const held = (buffer: DeviceBuffer | HostArray): OnnxBuffer => buffer as OnnxBuffer;
const handle = (buffer: OnnxBuffer): DeviceBuffer => buffer as OnnxBuffer & DeviceBuffer;

const sessions = new Map<string, Promise<Session>>();

export class OnnxBackend implements Backend {
  readonly engine = "onnx";
  readonly device: Device;
  readonly precision: Precision;
  readonly budget: Budget;
  readonly isReference: boolean;
  private readonly threads: number;
  private readonly pool = new Pool();

  constructor(settings: Omit<BackendSettings, "engine"> = {}) {
    this.device = settings.device ?? "cpu";
    this.precision = settings.precision ?? "float32";
    if (this.precision === "bfloat16") throw new RangeError("ONNX Runtime takes no bfloat16.");
    this.isReference = this.device === "cpu" && this.precision === "float32";
    this.threads = settings.threads ?? availableParallelism();
    const memory = hostMemoryOf(settings);
    this.budget = {
      memory,
      workShare: 1,
      memoryFlag: "--memory",
      hostMemory: memory,
      narrowBytes: 4,
      // On a GPU every run also sends its weights, so it should have many rows.
      blockRows: BLOCK_ROWS * (this.device === "cpu" ? Math.min(4, Math.ceil(this.threads / 4)) : 4),
      // Reading a layer costs as much as running about a hundred rows through it, so more would gain nothing.
      chunkRows: 32_768,
      // Not a power of two, whose rows would compete for the same lines of the cache.
      vocabularyRows: 2000,
      pieceElements: 2 ** 18,
    };
  }

  /** Throws if the device is not there. */
  static async start(settings: BackendSettings): Promise<OnnxBackend> {
    const backend = new OnnxBackend(settings);
    if (backend.device !== "cpu") await backend.sessionFor(PRODUCT, { halves: [], tiles: 0, hasFewRows: false }, true);
    return backend;
  }

  async load(tensor: Loadable, { rows, runs = 1 }: { rows?: Span; runs?: number } = {}): Promise<DeviceBuffer> {
    const { start, end } = rows ?? { start: 0, end: tensor.shape[0] };
    if (tensor.resident?.backend === this) return this.view(tensor.resident.buffer, { start, end });
    const part = partHolding(tensor, { start, end });
    if (part) return this.load(part[0], { rows: part[1], runs });
    const shape = tensor.shape.with(0, end - start);
    const first = start * product(shape.slice(1));
    const { stored, dtype } = tensor;
    // WebGPU lacks the operator that takes bits.
    if (!stored || (dtype !== "F32" && this.device !== "cpu")) {
      const values = new Float32Array(this.pool.take(4 * product(shape)).memory);
      const buffer = handle({ values, shape, owner: "pool", isComputed: !stored });
      await (tensor.shift ? fillShifted(this, tensor, { start, end }, buffer) : tensor.read(values, first));
      return buffer;
    }
    const elements = product(shape);
    const widensOnce = dtype !== "F32" && shape.length > 1 && (runs > FEW_RUNS || elements > FEW_ELEMENTS);
    const bytes = BYTES_PER_ELEMENT[dtype] * elements;
    // Bits that are to be widened land in the second half of the memory that their values will fill.
    const { memory } = this.pool.take(widensOnce ? 4 * elements : bytes);
    // In one read, which goes on in another thread while a run blocks this one.
    await stored.read(new Uint8Array(memory, memory.byteLength - bytes), first);
    if (dtype === "F32") return handle({ values: new Float32Array(memory), shape, owner: "pool" });
    const values = new Uint16Array(memory, memory.byteLength - bytes);
    return handle({ values, shape, half: { type: dtype, widensOnce }, owner: "pool" });
  }

  loadsWhole(tensor: Loadable): boolean {
    return tensor.resident?.backend === this;
  }

  withPlan<Result>(_plan: Plan, work: () => Promise<Result>): Promise<Result> {
    return work();
  }

  upload({ values, shape }: HostArray): DeviceBuffer {
    return handle({ values, shape });
  }

  zeros(shape: readonly number[]): DeviceBuffer {
    const { memory, isNew } = this.pool.take(4 * product(shape), "loosely");
    const values = new Float32Array(memory, 0, product(shape));
    return handle({ values: isNew ? values : values.fill(0), shape, owner: "pool" });
  }

  layOut(visibility: Visibility): DeviceBuffer {
    return handle({ values: new Int32Array(), shape: [0], layout: layoutOf(visibility, this.device === "cpu") });
  }

  view(buffer: DeviceBuffer, { start, end }: Span): DeviceBuffer {
    const { values, shape, half } = held(buffer);
    const width = product(shape.slice(1));
    return handle({
      values: values.subarray(start * width, end * width),
      shape: shape.with(0, end - start),
      half: half && { ...half, widensOnce: false },
    });
  }

  async run(program: Program, inputs: Inputs, into: Buffers = {}): Promise<Buffers> {
    const operands: Record<string, Operand> = {};
    const halves: Form["halves"] = [];
    let layout: TileLayout | undefined;
    let bytes = 0;
    // In a blend, any of a layer's weights may be the stored ones. Each such mix of types would take a session, whose
    // arena stays for good.
    const isBlend = Object.values(inputs).some((input) => held(input).isComputed);
    const widened: DeviceBuffer[] = [];
    for (const [name, input] of Object.entries(inputs)) {
      let own = held(input);
      if (own.half?.widensOnce) await this.widen(own);
      if (own.half && isBlend) {
        const { copy } = await this.run(COPY, { values: input });
        widened.push(copy);
        own = held(copy);
      }
      if (own.half) halves.push([name, own.half.type]);
      if (own.layout) Object.assign(operands, own.layout.arrays);
      operands[own.half ? bitsName(name) : name] = own;
      layout ??= own.layout;
      bytes += 4 * own.values.length;
    }
    const rows = operands.input ?? operands.normed;
    const hasFewRows = this.device === "cpu" && rows?.shape[0] > 1 && rows.shape[0] <= FEW_ROWS;
    const form = { halves, tiles: layout?.tiles ?? 0, isApart: layout?.isApart, hasFewRows };
    const session = await this.sessionFor(program, form, bytes <= ARENA_BYTES);
    const outputs = await session.run(operands, mapValues(into, held));
    this.free(...widened);
    return mapValues(outputs, (output) => handle({ ...output, owner: "system" }));
  }

  async read(buffer: DeviceBuffer): Promise<Float32Array> {
    return (held(buffer).values as Float32Array).slice();
  }

  keep(buffer: DeviceBuffer): void {
    const { values } = held(buffer);
    const copy = new Float32Array(this.pool.take(values.byteLength, "loosely").memory, 0, values.length);
    copy.set(values);
    this.free(buffer);
    Object.assign(held(buffer), { values: copy, owner: "pool" });
  }

  clear(buffer: DeviceBuffer): void {
    held(buffer).values.fill(0);
  }

  free(...buffers: DeviceBuffer[]): void {
    for (const own of buffers.map(held)) {
      if (own.owner === "pool") this.pool.give(own.values.buffer as ArrayBuffer);
      if (own.owner === "system") release(own.values.buffer);
      own.owner = undefined;
    }
  }

  async peakMemory(): Promise<number> {
    return peakResidentBytes();
  }

  async close(): Promise<void> {
    this.pool.shrinkTo(0);
  }

  /** In a graph, which is several times as fast as a loop here, and in pieces that stay in the cache. */
  private async widen(weights: OnnxBuffer): Promise<void> {
    const { shape } = weights;
    const wide: OnnxBuffer = { values: new Float32Array(weights.values.buffer), shape };
    for (const rows of piecesOf(shape, this.budget)) {
      const [bits, copy] = [weights, wide].map((whole) => held(this.view(handle(whole), rows)));
      // The values of the last pieces reach their own bits.
      if (copy.values.byteOffset + copy.values.byteLength > bits.values.byteOffset) bits.values = bits.values.slice();
      await this.run(COPY, { values: handle(bits) }, { copy: handle(copy) });
    }
    Object.assign(weights, wide, { half: undefined });
  }

  private sessionFor(
    program: Program,
    given: Omit<Form, "fusesAttention" | "halfProducts">,
    hasArena: boolean,
  ): Promise<Session> {
    const { threads, precision } = this;
    const key = JSON.stringify([this.device, threads, precision, hasArena, given, program.key]);
    return cached(sessions, key, () => {
      const graph = new Graph();
      program.build(graph);
      // Work without products with weights is not worth the trip to a device.
      const device = graph.nodes.some(({ operator }) => operator === "Gemm") ? this.device : "cpu";
      lower(graph, { ...given, fusesAttention: device === "cpu", halfProducts: precision === "float16" });
      return Session.open(graph, { device, threads, hasArena });
    });
  }
}
