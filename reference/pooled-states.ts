// cptscope's side of a comparison with transformers' hidden states.
import type { DeviceBuffer } from "../src/backend/backend.js";
import { forward, type RunContext } from "../src/engine/forward.js";
import { PromptTree } from "../src/engine/prompt-tree.js";
import { Pooler } from "../src/measure/sentence-vectors.js";
import type { Weights } from "../src/model/model.js";

/** [sequence][layer][D]: the mean over all tokens. */
export async function pooledStates(
  model: Weights,
  sequences: number[][],
  context: RunContext,
): Promise<Float32Array[][]> {
  const { backend } = context;
  const { hiddenSize, layers } = model.architecture;
  const pooled = sequences.map((): Float32Array[] => []);
  await forward([model], new PromptTree(sequences), context, ({ text }) => {
    const pooler = new Pooler(text, backend, backend.budget.blockRows);
    const [vectors, sinkShares] = [backend.zeros([text.sequences.length, hiddenSize]), backend.zeros([1])];
    const onLayer = async (_members: number[], layer: number, hidden: DeviceBuffer): Promise<void> => {
      await pooler.pool(hidden, new Map([["mean", vectors]]), sinkShares);
      const values = await backend.read(vectors);
      for (const [row, index] of pooler.order.entries())
        pooled[index][layer] = values.subarray(row * hiddenSize, (row + 1) * hiddenSize);
    };
    const finish = (): void => {
      pooler.free();
      backend.free(vectors, sinkShares);
    };
    return { onLayer, onOutput: (members, normed) => onLayer(members, layers.length - 1, normed), finish };
  });
  return pooled;
}
