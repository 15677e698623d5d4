// Generation runs every layer once for each token, on few rows, so reading and widening weights would be most of its time.
import { type Backend, COPY, type DeviceBuffer, spansOf } from "../backend/backend.js";
import { residentTensor } from "../checkpoint/memory-tensor.js";
import { slotsOf } from "../model/layout.js";
import type { Weights } from "../model/model.js";
import { product } from "../support/lists.js";

/** Runs `work` on the same model, with as many of its tensors kept on the device, in float32, as `bytes` allows. Experts are not. */
export async function withWeightsHeld<Given extends Weights, Value>(
  model: Given,
  backend: Backend,
  bytes: number,
  work: (held: Given) => Promise<Value>,
): Promise<Value> {
  const tensors = new Map(model.tensors);
  const buffers: DeviceBuffer[] = [];
  const ofExperts = new Set(slotsOf(model.architecture).flatMap((slot) => (slot.ofExperts ? slot.name : [])));
  let left = bytes;
  try {
    for (const [name, tensor] of model.tensors) {
      const { shape } = tensor;
      if (ofExperts.has(name) || backend.retains(tensor) || 4 * product(shape) > left) continue;
      left -= 4 * product(shape);
      const buffer = backend.zeros(shape);
      buffers.push(buffer);
      for (const rows of spansOf(shape[0], Math.ceil(backend.budget.pieceElements / product(shape.slice(1))))) {
        const values = await backend.load(tensor, { rows });
        await backend.run(COPY, { values }, { copy: backend.view(buffer, rows) });
        backend.free(values);
      }
      tensors.set(name, residentTensor(backend, buffer, shape));
    }
    return await work({ ...model, tensors });
  } finally {
    backend.free(...buffers);
  }
}
