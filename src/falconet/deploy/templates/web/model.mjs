// {{ "Finds objects in" if detects else "Classifies" }} a photo, in a browser or under Node. Written by falconet export.
//
//   const model = await load();
//   const { label, confidence{{ ", xyxy" if detects }} } = await model.predict({ data, width, height });

const ABOUT = {{ about | tojson }};
const OUTPUT_SIZES = {{ output_sizes | tojson }};
const MEMORY_BYTES = {{ memory_bytes }}, MOST_ANSWERS = {{ most_answers }}, DEFAULT_CONFIDENCE = {{ default_confidence }};
const LONGEST_SIDE = {{ longest_side }}, MOST_PIXELS = {{ most_pixels }}, RGBA = {{ rgba }};
// The compiled code's structures, in 32-bit words.
const IMAGE_WORDS = {{ image_words }}, OPTION_WORDS = {{ option_words }}, ANSWER_WORDS = {{ answer_words }};
const PAGE_BYTES = 65536;

/** Load the model. `wasm` and `weights` are URLs, paths under Node, or the files' bytes. */
export async function load(files = {}) {
  checkKeys(files, "load", ["wasm", "weights"]);
  const [code, weights] = await Promise.all([
    read(files.wasm ?? new URL("{{ name }}.wasm", import.meta.url)).then(instantiate),
    read(files.weights ?? new URL("{{ name }}.weights", import.meta.url)),
  ]);
  const { memory } = code;
  let end = memory.buffer.byteLength;
  const [image, options, answers, model] = [
    4 * IMAGE_WORDS, 4 * OPTION_WORDS, 4 * ANSWER_WORDS * MOST_ANSWERS, MEMORY_BYTES,
  ].map((size) => (end += aligned(size)) - aligned(size));

  // All from `end` on is used afresh by each call, so memory stays at what the largest photo took.
  function reserve(size) {
    const missing = end + size - memory.buffer.byteLength;
    if (missing > 0) memory.grow(Math.ceil(missing / PAGE_BYTES));
    return new Uint8Array(memory.buffer, end, size);
  }

  function text(address, size) {
    const bytes = new Uint8Array(memory.buffer, address >>> 0);
    const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
    return decoder.decode(bytes.subarray(0, size ?? bytes.indexOf(0)));
  }

  function checked(result) {
    if (result < 0) throw new Error(text(code.{{ name }}_error_text(result)));
    return result;
  }

  reserve(weights.length).set(weights);
  checked(code.{{ name }}_load(model, MEMORY_BYTES, end, weights.length, 0));
  const labels = [];
  for (let address; (address = code.{{ name }}_label(model, labels.length, answers)); ) {
    labels.push(text(address, new Uint32Array(memory.buffer, answers)[0]));
  }

  async function predict(photo, settings = {}) {
    const { data, width, height } = checkPhoto(photo);
    const { conf = DEFAULT_CONFIDENCE, top = 0, outputs } = checkSettings(settings);
    const size = aligned(code.{{ name }}_workspace_size(width, height) >>> 0);
    const pixels = reserve(size + data.length).subarray(size);
    pixels.set(data);
    layOnWhite(pixels);
    const [words, floats] = [new Uint32Array(memory.buffer), new Float32Array(memory.buffer)];
    words.set([pixels.byteOffset, width, height, 4 * width, RGBA], image / 4);
    floats[options / 4] = conf;
    words[options / 4 + 1] = Math.min(top, MOST_ANSWERS);
    const count = checked(code.{{ name }}_predict(model, image, options, end, size, answers, MOST_ANSWERS));
    const rows = Array.from({ length: count }, (_, row) => answers / 4 + row * ANSWER_WORDS);
    const result = {
      source: null,
      class_id: rows.map((row) => words[row]),
      label: rows.map((row) => labels[words[row]]),
      confidence: rows.map((row) => floats[row + 1]),
{% if detects %}
      xyxy: rows.map((row) => [...floats.subarray(row + 2, row + 6)]),
{% endif %}
    };
    if (outputs) {
      result.outputs = OUTPUT_SIZES.map((length, index) => {
        return new Float32Array(memory.buffer, code.{{ name }}_output(model, end, index) >>> 0, length).slice();
      });
    }
    return result;
  }

  return Object.freeze({ ...ABOUT, labels: Object.freeze(labels), predict });
}

function aligned(size) {
  return Math.ceil(size / 64) * 64;
}

async function read(file) {
  if (ArrayBuffer.isView(file)) return new Uint8Array(file.buffer, file.byteOffset, file.byteLength);
  if (kind(file) === "ArrayBuffer") return new Uint8Array(file);
  if (!["String", "URL"].includes(kind(file))) {
    throw new TypeError(`a model's file must be a URL, a path or bytes, not ${describe(file)}`);
  }
  if (globalThis.process?.versions?.node && !/^(https?|data|blob):/.test(file)) {
    // A name in a variable keeps bundlers from looking for Node's module.
    const name = "node:fs/promises";
    const { readFile } = await import(/* webpackIgnore: true */ /* @vite-ignore */ name);
    return readFile(/^file:/.test(file) ? new URL(file) : file);
  }
  const response = await fetch(file);
  if (!response.ok) throw new Error(`${file} gave HTTP status ${response.status}`);
  return new Uint8Array(await response.arrayBuffer());
}

async function instantiate(bytes) {
  // From bytes, since a stream would need the server to know WebAssembly's MIME type.
  const { instance } = await WebAssembly.instantiate(bytes).catch((cause) => {
    const reason = "is damaged, or this browser or runtime has no WebAssembly SIMD";
    throw new Error(`{{ name }}.wasm ${reason} (${cause.message})`, { cause });
  });
  return instance.exports;
}

/** Whether all pixels have one alpha. Every frame is read, so this takes four at a time. */
function hasEvenAlpha(words) {
  const first = words[0];
  let changes = 0, left = words.length;
  for (; left > 3; left -= 4) {
    changes |= (words[left - 1] ^ first) | (words[left - 2] ^ first);
    changes |= (words[left - 3] ^ first) | (words[left - 4] ^ first);
  }
  while (left) changes |= words[--left] ^ first;
  return changes >>> 24 === 0;
}

/** Transparent parts count as white. Alpha that is zero throughout is only padding. */
function layOnWhite(pixels) {
  const words = new Int32Array(pixels.buffer, pixels.byteOffset, pixels.length / 4);
  if ([0, 255].includes(pixels[3]) && hasEvenAlpha(words)) return;
  for (let index = 0; index < pixels.length; index++) {
    pixels[index] = 255.5 - ((255 - pixels[index]) * pixels[index | 3]) / 255;
  }
}

function kind(value) {
  return Object.prototype.toString.call(value).slice("[object ".length, -1);
}

function describe(value) {
  return typeof value === "string" ? JSON.stringify(value) : Object(value) === value ? kind(value) : String(value);
}

function checkKeys(given, taker, known) {
  const form = `${taker} takes the options { ${known.join(", ")} }`;
  if (!["Object", "Module"].includes(kind(given))) throw new TypeError(`${form}, not ${describe(given)}`);
  const unknown = Object.keys(given).find((key) => !known.includes(key));
  if (unknown !== undefined) throw new TypeError(`${form}, not ${describe(unknown)}`);
}

function checkPhoto(photo) {
  const { data, width, height } = photo ?? {};
  if (data === undefined) {
    throw new TypeError(`predict takes { data, width, height }, such as a canvas's ImageData, not ${describe(photo)}`);
  }
  if (!["Uint8Array", "Uint8ClampedArray"].includes(kind(data))) {
    throw new TypeError(`data must be a Uint8Array or a Uint8ClampedArray, not ${describe(data)}`);
  }
  for (const [name, side] of Object.entries({ width, height })) {
    if (!Number.isInteger(side) || side < 1 || side > LONGEST_SIDE) {
      throw new RangeError(`${name} must be a whole number from 1 to ${LONGEST_SIDE}, not ${describe(side)}`);
    }
  }
  if (width * height > MOST_PIXELS) {
    throw new RangeError(`a photo may have ${MOST_PIXELS} pixels at most, not ${width}x${height}`);
  }
  if (data.length !== 4 * width * height) {
    throw new RangeError(`${width}x${height} RGBA pixels are ${4 * width * height} bytes, but data has ${data.length}`);
  }
  return { data, width, height };
}

function checkSettings(settings) {
  checkKeys(settings, "predict", ["conf", "top", "outputs"]);
  const { conf, top } = settings;
  if (conf !== undefined && !(typeof conf === "number" && conf >= 0 && conf <= 1)) {
    throw new RangeError(`conf must be a number from 0 to 1, not ${describe(conf)}`);
  }
  if (top !== undefined && !(Number.isInteger(top) && top >= 1)) {
    throw new RangeError(`top must be a whole number from 1 up, not ${describe(top)}`);
  }
  return settings;
}
