export type Dtype = "F32" | "F16" | "BF16";

/** Says where a tensor's values lie. Holding one costs no memory, and no open file. */
export interface Tensor {
  readonly shape: readonly number[];
  /** The type that holds these values exactly: the stored one, or F32 for values that are computed on reading. */
  readonly dtype: Dtype;
  /** The file to name in messages. */
  readonly file: string;
  /** Fills all of `target` with the values from `firstElement` on, in row-major order. */
  read(target: Float32Array, firstElement?: number): Promise<void>;
  /** As `read`, but leaves the values in their own type. Only tensors that lie in a file in that order have it. */
  readStored?(target: Uint8Array, firstElement: number): Promise<void>;
  /** Equal for tensors of equal type, shape and content, wherever they are stored. A LoRA has that of its parts. */
  digest(): Promise<string>;
}
