import type { Backend, DeviceBuffer } from "../backend/backend.js";
import { product } from "../support/lists.js";
import { roundTo } from "./dtypes.js";
import { checkReadRange, type Dtype, digestOfTensor, type Tensor } from "./tensor.js";

/** A view of `values`, which must not change once a backend has loaded them. Reads are rounded to `dtype`; `values` is left as it is. */
export function memoryTensor(values: Float32Array, shape: readonly number[], dtype: Dtype = "F32"): Tensor {
  if (values.length !== product(shape)) throw new RangeError(`${values.length} values do not fill shape [${shape}].`);
  const tensor: Tensor = {
    shape,
    dtype,
    file: "memory",
    async read(target: Float32Array, firstElement = 0): Promise<void> {
      checkReadRange(shape, firstElement, target.length);
      target.set(values.subarray(firstElement, firstElement + target.length));
      roundTo(target, dtype);
    },
    digest: (): Promise<string> => digestOfTensor(tensor),
  };
  return tensor;
}

/** A live view of a float32 buffer, which may go on changing. Its own backend takes it as it lies. */
export function residentTensor(backend: Backend, buffer: DeviceBuffer, shape: readonly number[]): Tensor {
  const width = product(shape.slice(1));
  const tensor: Tensor = {
    shape,
    dtype: "F32",
    file: "memory",
    resident: { backend, buffer },
    async read(target: Float32Array, firstElement = 0): Promise<void> {
      checkReadRange(shape, firstElement, target.length);
      const rows = { start: Math.floor(firstElement / width), end: Math.ceil((firstElement + target.length) / width) };
      const skipped = firstElement - rows.start * width;
      target.set((await backend.read(backend.view(buffer, rows))).subarray(skipped, skipped + target.length));
    },
    digest: (): Promise<string> => digestOfTensor(tensor),
  };
  return tensor;
}
