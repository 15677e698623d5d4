import type { Dtype, Loadable } from "../backend/backend.js";

export type { Dtype };

/** Says where a tensor's values lie. Holding one costs no memory, and no open file. */
export interface Tensor extends Loadable {
  /** Equal for tensors of equal type, shape and content, wherever they are stored. A LoRA has that of its parts. */
  digest(): Promise<string>;
}
