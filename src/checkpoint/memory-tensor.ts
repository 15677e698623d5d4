import { product } from "../support/lists.js";
import { roundTo } from "./dtypes.js";
import type { Dtype, Tensor } from "./tensor.js";
import { checkReadRange, digestOfTensor } from "./tensor-bytes.js";

/** A live view of `values`, which may go on changing. Reads are rounded to `dtype`; `values` is left as it is. */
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
