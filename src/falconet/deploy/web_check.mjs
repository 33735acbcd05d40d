// Runs a web bundle on the photos that web_check.py lists, and prints a line of JSON for each.
import { readFileSync } from "node:fs";

const { module, photos, options } = JSON.parse(readFileSync(0, "utf8"));
const model = await (await import(module)).load();
for (const { path, width, height } of photos) {
  const photo = { data: readFileSync(path), width, height };
  const result = await model.predict(photo, { ...options, outputs: true });
  const outputs = result.outputs.map(({ buffer }) => Buffer.from(buffer).toString("base64"));
  console.log(JSON.stringify({ ...result, outputs }));
}
