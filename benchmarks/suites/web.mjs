// Runs the engines that web.py times: each line of input names one, which answers with a line.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

const { packages, shape, input, entrants } = JSON.parse(process.argv[2]);
const ort = createRequire(packages)("onnxruntime-web");
ort.env.wasm.numThreads = 1;
const floats = new Float32Array(new Uint8Array(readFileSync(input)).buffer);

async function ours({ module, pixels, width, height }) {
  const model = await (await import(pathToFileURL(module))).load();
  const image = { data: readFileSync(pixels), width, height };
  return async () => (await model.predict(image)).class_id[0];
}

async function theirs({ onnx }) {
  const options = { executionProviders: ["wasm"], graphOptimizationLevel: "all" };
  const session = await ort.InferenceSession.create(readFileSync(onnx), options);
  const feed = { [session.inputNames[0]]: new ort.Tensor("float32", floats, shape) };
  return async () => {
    const scores = (await session.run(feed))[session.outputNames[0]].data;
    return scores.indexOf(Math.max(...scores));
  };
}

const runs = [];
for (const entrant of entrants) runs.push(await (entrant.onnx ? theirs : ours)(entrant));
for await (const line of createInterface(process.stdin)) console.log(await runs[line]());
