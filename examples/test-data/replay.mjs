// Replays the folder of `convertor --test-data` in ONNX Runtime Web:
//   npm install onnxruntime-web protobufjs && node replay.mjs MODEL FOLDER
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import * as ort from "onnxruntime-web";
import protobuf from "protobufjs";

// The fields of ONNX's TensorProto that convertor writes.
const TensorProto = protobuf
  .parse(`syntax = "proto3";
    message TensorProto { repeated int64 dims = 1; int32 type = 2; string name = 8; bytes raw = 9; }`)
  .root.lookupType("TensorProto");
const TYPES = {
  1: ["float32", Float32Array],
  2: ["uint8", Uint8Array],
  6: ["int32", Int32Array],
  7: ["int64", BigInt64Array],
  9: ["bool", Uint8Array],
  11: ["float64", Float64Array],
};

function read(folder, kind) {
  const tensors = {};
  for (const file of readdirSync(folder).filter((name) => name.startsWith(`${kind}_`))) {
    const { dims, type, name, raw } = TensorProto.decode(readFileSync(join(folder, file)));
    if (!TYPES[type]) throw new Error(`${name} has the element type ${type}, which this example lacks`);
    const [typeName, Elements] = TYPES[type];
    tensors[name] = new ort.Tensor(typeName, new Elements(new Uint8Array(raw).buffer), dims.map(Number));
  }
  return tensors;
}

function agrees(actual, expected) {
  const [ours, theirs] = [actual, expected].map((tensor) => Array.from(tensor.data, Number));
  const allowed = 1e-6 + 1e-4 * theirs.filter(Number.isFinite).reduce((most, x) => Math.max(most, Math.abs(x)), 0);
  const isClose = (x, index) => Object.is(x, ours[index]) || Math.abs(x - ours[index]) <= allowed;
  return `${actual.dims}` === `${expected.dims}` && theirs.every(isClose);
}

const [model, root] = process.argv.slice(2);
const session = await ort.InferenceSession.create(readFileSync(model));
const verdicts = [];
for (const set of readdirSync(root).filter((name) => name.startsWith("test_data_set_"))) {
  const actual = await session.run(read(join(root, set), "input"));
  for (const [name, expected] of Object.entries(read(join(root, set), "output"))) {
    verdicts.push(agrees(actual[name], expected));
    console.log(set, name, verdicts.at(-1) ? "agrees" : "differs");
  }
}
process.exitCode = verdicts.length && verdicts.every(Boolean) ? 0 : 1;
