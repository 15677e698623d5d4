// Sends each row of a block to the experts that it picked. One expert is in memory while the next is read, and one that
// no row picked is not read at all. A pick is counted as row · k + rank.

import {
  type Backend,
  type Buffers,
  type Composites,
  type DeviceBuffer,
  listOf,
  loadInTurn,
  rowsOfWidth,
  type Span,
  spansOf,
  type Wanted,
} from "../backend/backend.js";
import { ANY_SIZE } from "../graph/gradient-rules.js";
import { differentiate } from "../graph/gradients.js";
import type { Graph, Program, Value } from "../graph/graph.js";
import { layerPrefix } from "../model/layout.js";
import { tensorOf, type Weights } from "../model/model.js";
import { buildExpert, expertMatrices, expertSettingsOf } from "../model/sublayers/ffn.js";
import { Modules } from "../model/sublayers/sublayer.js";
import { groupBy, range } from "../support/lists.js";
import type { GradientSink } from "./gradient-sinks.js";
import { graphKeyOf } from "./stages.js";

/** An expert's rows, their shares, and with `hasSeed` their gradients. */
function takenProgram(hasSeed: boolean): Program {
  const build = (graph: Graph): void => {
    const [rows, picks] = ["takenRows", "takenPicks"].map((name) => graph.input(name, "int32"));
    for (const name of hasSeed ? ["rows", "seed"] : ["rows"])
      graph.output(name, graph.gather(graph.input(`all ${name}`), rows));
    graph.output("shares", graph.gather(graph.reshape(graph.input("all shares"), [-1, 1]), picks));
  };
  return { key: `taken by an expert ${hasSeed}`, build };
}

/** `places` is [rows, k]. */
const BY_PICK: Program = {
  key: "by pick",
  build: (graph) =>
    graph.output("byPick", graph.reshape(graph.gather(graph.input("values"), graph.input("places", "int32")), [0, -1])),
};

const SUM_OF_PICKS: Program = {
  key: "sum of picks",
  build(graph) {
    const terms = graph.gather(graph.input("values"), graph.input("places", "int32"));
    graph.output("sums", graph.reshape(graph.reduce("ReduceSum", terms, 1), [0, -1]));
  },
};

/** The picks of one expert, and where their results go in a table that has all picks in the order of their experts. */
interface ExpertBatch {
  expert: number;
  picks: Int32Array;
  rows: Int32Array;
  places: Span;
}

/** `sink` gets the experts' gradients. */
export function expertRuns(
  model: Weights,
  layer: number,
  block: Span,
  backend: Backend,
  sink?: GradientSink,
): Composites {
  const { architecture } = model;
  const { hiddenSize } = architecture;
  const { picks: pickCount } = expertSettingsOf(architecture);
  const key = `expert ${graphKeyOf(architecture)}`;
  const build = (graph: Graph): Value =>
    buildExpert(new Modules(graph, architecture), graph.input("rows"), graph.input("shares"));
  const matricesOf = (expert: number): (ReturnType<typeof expertMatrices>[number] & { name: string })[] =>
    expertMatrices(architecture, expert).map((own) => ({
      ...own,
      name: layerPrefix(architecture, layer) + own.localName,
    }));

  /** Runs `work` for each expert in use, and sums what it puts in `results` over each row's picks. */
  async function inTurn(
    [rows, picks, shares, seed]: DeviceBuffer[],
    work: (turn: ExpertBatch, inputs: Buffers, results: DeviceBuffer) => Promise<void>,
  ): Promise<{ sums: DeviceBuffer; places: Int32Array }> {
    const experts = await backend.read(picks);
    const places = new Int32Array(experts.length);
    let filled = 0;
    const turns = [...groupBy(range(experts.length), (pick) => experts[pick])]
      .sort(([a], [b]) => a - b)
      .map(([expert, own]): ExpertBatch => {
        const start = filled;
        for (const pick of own) places[pick] = filled++;
        const taken = Int32Array.from(own);
        return { expert, picks: taken, rows: taken.map((pick) => pick / pickCount), places: { start, end: filled } };
      });
    const results = backend.zeros([experts.length, hiddenSize]);
    const partsOf = ({ expert }: ExpertBatch): Wanted[] =>
      matricesOf(expert).map(({ role, name, rows: own }) => ({
        localName: role,
        tensor: tensorOf(model, name),
        rows: own,
        isNarrow: true,
      }));
    for await (const [turn, weights] of loadInTurn(backend, turns, partsOf)) {
      const taken = await backend.run(takenProgram(!!seed), {
        ...{ "all rows": rows, "all shares": shares, ...(seed && { "all seed": seed }) },
        ...{ takenRows: listOf(turn.rows), takenPicks: listOf(turn.picks) },
      });
      await work(turn, { ...weights, ...taken }, backend.view(results, turn.places));
      backend.free(...Object.values(taken));
    }
    const sums = backend.zeros([experts.length / pickCount, hiddenSize]);
    for (const span of spansOf(experts.length / pickCount, Math.ceil(backend.budget.pieceElements / hiddenSize))) {
      const own = rowsOfWidth(places.subarray(span.start * pickCount, span.end * pickCount), pickCount);
      await backend.run(SUM_OF_PICKS, { values: results, places: own }, { sums: backend.view(sums, span) });
    }
    backend.free(results);
    return { sums, places };
  }

  return {
    async Experts(operands) {
      const program: Program = { key, build: (graph) => graph.output("results", build(graph)) };
      const { sums } = await inTurn(
        operands,
        async (_turn, inputs, results) => void (await backend.run(program, inputs, { results })),
      );
      return [sums];
    },

    async ExpertsGradient(operands) {
      if (!sink) throw new Error("The experts' gradients need a sink.");
      const ofShares = backend.zeros([(block.end - block.start) * pickCount, 1]);
      const { sums, places } = await inTurn(operands, async (turn, inputs, results) => {
        const matrices = matricesOf(turn.expert);
        const wanted = matrices.flatMap(({ role, name, rows }) =>
          sink.names.has(name) ? { name, localName: role, shape: tensorOf(model, name).shape, axis: 0, rows } : [],
        );
        const shapes = Object.fromEntries(
          matrices.map(({ role, rows, width }) => [role, [rows.end - rows.start, width]]),
        );
        const { backward } = differentiate({
          key,
          shapes: { rows: [ANY_SIZE, hiddenSize], shares: [ANY_SIZE, 1], ...shapes },
          returned: ["rows", "shares"],
          ...sink.formOf(wanted),
          savesProducts: false,
          build: (graph) => ({ result: build(graph), seed: graph.input("seed") }),
        });
        const open = await sink.open(wanted);
        const into = {
          ...open.into,
          "gradient of rows": results,
          "gradient of shares": backend.view(ofShares, turn.places),
        };
        open.take(
          turn.rows.map((row) => block.start + row),
          await backend.run(backward, { ...inputs, ...open.inputs }, into),
        );
        await open.close();
      });
      const { byPick } = await backend.run(BY_PICK, { values: ofShares, places: rowsOfWidth(places, pickCount) });
      backend.free(ofShares);
      return [sums, byPick];
    },
  };
}
