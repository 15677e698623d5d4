// Works out a blend of tensors where the arithmetic is done, in pieces that stay in the cache. A device that keeps the
// base and the checkpoint so needs nothing sent for any blend of the two.
import type { Graph, Program } from "../graph/graph.js";
import {
  awaitedLater,
  type Backend,
  type DeviceBuffer,
  type Dtype,
  type Loadable,
  piecesOf,
  type Span,
  scalarOf,
} from "./backend.js";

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
  const load = (piece: Span): Promise<DeviceBuffer[]> => {
    const own = { start: rows.start + piece.start, end: rows.start + piece.end };
    return awaitedLater(Promise.all(terms.map(([, term]) => backend.load(term, { rows: own }))));
  };
  let next = load(pieces[0]);
  for (const [index, piece] of pieces.entries()) {
    const buffers = await next;
    if (index + 1 < pieces.length) next = load(pieces[index + 1]);
    const inputs = Object.fromEntries(terms.map(([name], at) => [name, buffers[at]]));
    await backend.run(program, { ...inputs, factor: scalarOf(factor) }, { values: backend.view(target, piece) });
    backend.free(...buffers);
  }
}
