// Writes a graph as an ONNX model. The schema below holds only the fields that we fill.
import protobuf from "protobufjs";
import type { Attribute, ElementType, Graph } from "../../graph/graph.js";

/** Devices lag behind the newest operator set, so only graphs that need BitCast ask for its set. */
const OPSET = 23;
const BIT_CAST_OPSET = 26;
const IR_VERSION = 10;
const TYPE_CODES: Partial<Record<ElementType, number>> = { float32: 1, uint16: 4, int32: 6, int64: 7, bool: 9 };

const Model = protobuf
  .parse(`
    syntax = "proto2";
    message Model { optional int64 irVersion = 1; optional Graph graph = 7; repeated Opset opsets = 8; }
    message Opset { optional string domain = 1; optional int64 version = 2; }
    message Graph {
      repeated Node nodes = 1; optional string name = 2; repeated Constant constants = 5;
      repeated Port inputs = 11; repeated Port outputs = 12;
    }
    message Node {
      repeated string inputs = 1; repeated string outputs = 2; optional string name = 3;
      optional string operator = 4; repeated Attribute attributes = 5;
    }
    message Attribute {
      optional string name = 1; optional float real = 2; optional int64 integer = 3; optional bytes text = 4;
      repeated int64 integers = 8; optional int32 kind = 20;
    }
    message Constant {
      repeated int64 shape = 1; optional int32 code = 2; optional string name = 8; optional bytes data = 9;
    }
    message Port { optional string name = 1; optional Type type = 2; }
    message Type { optional TensorType tensor = 1; }
    message TensorType { optional int32 code = 1; }
  `)
  .root.lookupType("Model");

function encodeAttribute([name, value]: [string, Attribute]): object {
  if (typeof value === "number") return { name, kind: 2, integer: value };
  if (typeof value === "string") return { name, kind: 3, text: Buffer.from(value) };
  if (Array.isArray(value)) return { name, kind: 7, integers: value };
  return { name, kind: 1, real: value.float };
}

function encodePort(name: string, type: ElementType): object {
  return { name, type: { tensor: { code: TYPE_CODES[type] } } };
}

export function modelBytes(graph: Graph): Uint8Array {
  const constants = [...graph.constants].map(([name, { shape, values }]) => ({
    name,
    shape,
    code: TYPE_CODES[values instanceof Float32Array ? "float32" : "int64"],
    data: new Uint8Array(values.buffer, values.byteOffset, values.byteLength),
  }));
  const castsBits = graph.nodes.some(({ operator }) => operator === "BitCast");
  return Model.encode({
    irVersion: IR_VERSION,
    opsets: [{ domain: "", version: castsBits ? BIT_CAST_OPSET : OPSET }],
    graph: {
      name: "cptscope",
      nodes: graph.nodes.map((node) => ({
        ...node,
        name: node.outputs[0],
        attributes: Object.entries(node.attributes).map(encodeAttribute),
      })),
      constants,
      inputs: [...graph.inputs].map((input) => encodePort(...input)),
      outputs: graph.outputs.map((name) => encodePort(name, "float32")),
    },
  }).finish();
}
