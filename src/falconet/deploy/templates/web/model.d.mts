// The types of {{ name }}.mjs. Written by falconet export.

/** Four bytes a pixel, red, green, blue and alpha, row by row. A canvas's `ImageData` is one. */
export interface Photo {
  readonly data: Uint8Array | Uint8ClampedArray;
  readonly width: number;
  readonly height: number;
}

export interface PredictOptions {
  /** The least confidence to keep, from 0 to 1. The default is {{ default_confidence }}. */
  conf?: number;
  /** {{ "The most boxes to give." if detects else "How many classes to give. The default is five, and for a multi-label model all that apply." }} */
  top?: number;
  /** Also give the network's own outputs. */
  outputs?: boolean;
}

/** What `falconet predict --json` prints: lists of one length, best first. */
export interface Result {
  source: null;
  /** Indices into `Model.labels`. */
  class_id: number[];
  label: string[];
  /** Probabilities. */
  confidence: number[];
{% if detects %}
  /** In the photo's pixels. */
  xyxy: [left: number, top: number, right: number, bottom: number][];
{% endif %}
  /** Only if asked for. Row-major, of shapes {{ output_shapes | map("join", " x ") | join(", ") }}. */
  outputs?: Float32Array[];
}

export interface Model {
  readonly name: string;
  readonly task: {{ about.task | tojson }};
  readonly precision: "float32" | "int8";
  /** The network's input. `predict` takes photos of any size. */
  readonly width: number;
  readonly height: number;
  readonly labels: readonly string[];
  /** Runs on the calling thread. Rejects with a TypeError or a RangeError for bad arguments. */
  predict(photo: Photo, options?: PredictOptions): Promise<Result>;
}

/** A URL, a path under Node, or the file's bytes. */
export type Source = string | URL | ArrayBuffer | ArrayBufferView;

/** By default, {{ name }}.wasm and {{ name }}.weights are read from beside the module. */
export function load(files?: { wasm?: Source; weights?: Source }): Promise<Model>;
