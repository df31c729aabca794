// Runs a model in ONNX Runtime Web. Each line of the input is one request, and each line of the output its answer.
const { existsSync, readFileSync } = require("node:fs");
const { basename } = require("node:path");
const { createInterface } = require("node:readline");
const ort = require("onnxruntime-web");

function tensorOf({ type, shape, data }) {
  const Elements = new ort.Tensor(type, [], [0]).data.constructor;
  return new ort.Tensor(type, new Elements(new Uint8Array(Buffer.from(data, "base64")).buffer), shape);
}

function described({ type, dims, data }) {
  return { type, shape: dims, data: Buffer.from(data.buffer, data.byteOffset, data.byteLength).toString("base64") };
}

async function serve(path) {
  const weights = [`${path}.data`].filter(existsSync).map((each) => ({ path: basename(each), data: readFileSync(each) }));
  let session;
  for await (const line of createInterface({ input: process.stdin })) {
    try {
      session ??= await ort.InferenceSession.create(readFileSync(path), { externalData: weights, logSeverityLevel: 4 });
      const inputs = Object.entries(JSON.parse(line)).map(([name, each]) => [name, tensorOf(each)]);
      const results = await session.run(Object.fromEntries(inputs));
      console.log(JSON.stringify({ outputs: session.outputNames.map((name) => described(results[name])) }));
    } catch (error) {
      console.log(JSON.stringify({ error: String(error.message ?? error) }));
    }
  }
  process.exit();
}

serve(process.argv[2]);
