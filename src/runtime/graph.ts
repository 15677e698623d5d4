// Describes a computation as ONNX nodes. Weights are inputs like any other, so one graph serves every layer and model.

export type ElementType = "float32" | "int32" | "int64" | "uint16" | "bool";

/** The name of a tensor inside a graph. */
export type Value = string & { readonly isValue: unique symbol };

/** A plain number is an integer attribute. */
export type Attribute = number | string | number[] | { float: number };

export interface GraphNode {
  operator: string;
  inputs: Value[];
  outputs: Value[];
  attributes: Record<string, Attribute>;
}

export interface Constant {
  shape: number[];
  values: Float32Array | BigInt64Array;
}

export class Graph {
  readonly inputs = new Map<Value, ElementType>();
  /** All outputs are float32. */
  readonly outputs: Value[] = [];
  readonly constants = new Map<Value, Constant>();
  /** In an order in which they can run. */
  readonly nodes: GraphNode[] = [];
  private valueCount = 0;

  /** Asking for the same name again gives the same input. */
  input(name: string, type: ElementType = "float32"): Value {
    this.inputs.set(name as Value, type);
    return name as Value;
  }

  output(name: string, value: Value): void {
    this.nodes.push({ operator: "Identity", inputs: [value], outputs: [name as Value], attributes: {} });
    this.outputs.push(name as Value);
  }

  scalar(value: number): Value {
    return this.constant({ shape: [], values: Float32Array.of(value) });
  }

  /** A list of integers, as operators take shapes and axes. */
  integers(values: readonly number[]): Value {
    return this.constant({ shape: [values.length], values: BigInt64Array.from(values, BigInt) });
  }

  /** Any operator of ONNX's opset 23 that has one output. */
  apply(operator: string, inputs: Value[], attributes: Record<string, Attribute> = {}): Value {
    return this.applyMany(operator, inputs, 1, attributes)[0];
  }

  applyMany(operator: string, inputs: Value[], count: number, attributes: Record<string, Attribute> = {}): Value[] {
    const outputs = Array.from({ length: count }, () => this.freshValue());
    this.nodes.push({ operator, inputs, outputs, attributes });
    return outputs;
  }

  add(left: Value, right: Value): Value {
    return this.apply("Add", [left, right]);
  }

  multiply(left: Value, right: Value): Value {
    return this.apply("Mul", [left, right]);
  }

  scale(value: Value, factor: number): Value {
    return factor === 1 ? value : this.multiply(value, this.scalar(factor));
  }

  toFloat(value: Value): Value {
    return this.apply("Cast", [value], { to: 1 });
  }

  /** Takes uint16 bit patterns, since the binding cannot be given either half-precision type. */
  widen(bits: Value, type: "F16" | "BF16"): Value {
    return this.toFloat(this.apply("BitCast", [bits], { to: type === "F16" ? 10 : 16 }));
  }

  /** A size of 0 keeps that axis as it is, and -1 takes what is left. */
  reshape(value: Value, shape: readonly number[]): Value {
    return this.apply("Reshape", [value, this.integers(shape)]);
  }

  transpose(value: Value, order: number[]): Value {
    return this.apply("Transpose", [value], { perm: order });
  }

  /** Cuts an axis, by default the last, into pieces of these sizes. */
  split(value: Value, sizes: readonly number[], axis = -1): Value[] {
    return this.applyMany("Split", [value, this.integers(sizes)], sizes.length, { axis });
  }

  /** From `start` up to, not including, `end` along one axis. */
  slice(value: Value, axis: number, start: number, end: number): Value {
    return this.apply("Slice", [value, this.integers([start]), this.integers([end]), this.integers([axis])]);
  }

  /** [T, in] -> [T, out], with `weight` as Hugging Face stores it: [out, in]. */
  linear(value: Value, weight: Value): Value {
    return this.apply("Gemm", [value, weight], { transB: 1 });
  }

  private constant(constant: Constant): Value {
    const name = this.freshValue();
    this.constants.set(name, constant);
    return name;
  }

  private freshValue(): Value {
    return `%${this.valueCount++}` as Value;
  }
}
