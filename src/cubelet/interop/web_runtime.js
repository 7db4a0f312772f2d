// Written by Cubelet's export_web. STATUS, PLANE_DIM and KERNELS are defined at the end.

const ARRAYS = {
  bool: Uint8Array,
  i8: Int8Array,
  u8: Uint8Array,
  i16: Int16Array,
  u16: Uint16Array,
  f16: Uint16Array,
  bf16: Uint16Array,
  i32: Int32Array,
  u32: Uint32Array,
  f32: Float32Array,
};
const RANGES = { i32: [-(2 ** 31), 2 ** 31 - 1], u32: [0, 2 ** 32 - 1] };
const MOST_UNITS = 2 ** 31 - 2 ** 20 - 1;
const OPERATORS = {
  add: (a, b) => a + b,
  mul: (a, b) => a * b,
  min: (a, b) => (a < b ? a : b),
  max: (a, b) => (a > b ? a : b),
  floordiv: (a, b) => (b ? (a - (((a % b) + b) % b)) / b : 0n),
  shl: (a, b) => a << b,
};

export class KernelFault extends Error {}

const product = (lengths) => lengths.reduce((a, b) => a * b, 1);
const padded = (bytes) => Math.max(16, Math.ceil(bytes / 16) * 16);

function lengthsOf(value, what) {
  const lengths = Array.isArray(value) ? [...value] : [value];
  if (!lengths.every((n) => Number.isInteger(n) && n >= 0 && n <= RANGES.i32[1])) {
    throw new RangeError(`${what} must be whole numbers from 0 to 2^31 - 1, not ${value}`);
  }
  return Object.freeze(lengths);
}

class Tensor {
  #queue;

  constructor(queue, dtype, shape) {
    if (!Object.hasOwn(ARRAYS, dtype)) throw new TypeError(`there is no element type ${dtype}`);
    this.#queue = queue;
    this.dtype = dtype;
    this.shape = lengthsOf(shape, "a shape");
    this.size = product(this.shape);
    this.buffer = queue.storage(this.size * ARRAYS[dtype].BYTES_PER_ELEMENT);
    Object.freeze(this);
  }

  write(data) {
    if (data.length !== this.size) {
      throw new RangeError(`the tensor has ${this.size} elements, and the data ${data.length}`);
    }
    const elements = new ARRAYS[this.dtype](new ArrayBuffer(this.buffer.size));
    elements.set(data);
    this.#queue.watched(({ queue }) => queue.writeBuffer(this.buffer, 0, elements));
  }

  async read() {
    const [bytes] = await Promise.all([this.#queue.read(this.buffer), this.#queue.sync()]);
    return new ARRAYS[this.dtype](bytes, 0, this.size);
  }

  destroy() {
    this.buffer.destroy();
  }
}

// A device, the words through which its kernels report, and the errors that it has raised.
class Queue {
  programs = [];
  #failure = null;
  #errorsKnown = null;

  constructor(device) {
    this.device = device;
    this.status = this.storage(STATUS.BYTES);
  }

  // WebGPU reports errors later, and carries on with old data. They are kept for `sync`.
  watched(work) {
    const { device } = this;
    device.pushErrorScope("validation");
    device.pushErrorScope("out-of-memory");
    try {
      return work(device);
    } finally {
      const note = (error) => (this.#failure ??= error);
      const scopes = [device.popErrorScope(), device.popErrorScope()];
      this.#errorsKnown = Promise.all(scopes.map((scope) => scope.then(note, note)));
    }
  }

  submit(record) {
    this.watched((device) => {
      const encoder = device.createCommandEncoder();
      record(encoder);
      device.queue.submit([encoder.finish()]);
    });
  }

  storage(bytes) {
    const { maxBufferSize, maxStorageBufferBindingSize } = this.device.limits;
    const limit = Math.min(maxBufferSize, maxStorageBufferBindingSize, RANGES.i32[1]);
    const size = padded(bytes);
    if (size > limit) throw new RangeError(`a tensor has at most ${limit} bytes, not ${bytes}`);
    const usage = GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST;
    return this.watched((device) => device.createBuffer({ size, usage }));
  }

  async read(buffer, size = buffer.size) {
    const usage = GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST;
    const staging = this.watched((device) => device.createBuffer({ size, usage }));
    try {
      this.submit((encoder) => encoder.copyBufferToBuffer(buffer, 0, staging, 0, size));
      await staging.mapAsync(GPUMapMode.READ);
      return staging.getMappedRange().slice(0);
    } finally {
      staging.destroy();
    }
  }

  async sync() {
    const prints = this.programs.some(({ reports }) => reports.some(({ fault }) => !fault));
    const size = prints ? STATUS.BYTES : 4 * STATUS.LOG;
    const reading = this.read(this.status, size);
    this.submit((encoder) => encoder.clearBuffer(this.status, 0, size));
    const [bytes] = await Promise.all([reading, this.#errorsKnown]);
    const failure = this.#failure;
    this.#failure = null;
    if (failure) throw new Error(`WebGPU failed: ${failure.message}`);
    this.#report(new Uint32Array(bytes));
  }

  #report(words) {
    const end = Math.min(STATUS.LOG + words[STATUS.LOG_USED], words.length);
    for (let start = STATUS.LOG; start < end && words[start]; ) {
      const { text, next } = this.#record(words, start);
      console.log(text);
      start = next;
    }
    if (words[STATUS.FLAGS] & STATUS.DROPPED) console.log(STATUS.DROPPED_NOTICE);
    if (words[STATUS.FLAGS] & STATUS.FAULTED) {
      const { text, fault } = this.#record(words, STATUS.FAULT);
      throw Object.assign(new KernelFault(text), { name: fault });
    }
  }

  #record(words, start) {
    const { fault, parts, dtypes } = this.programs[words[start + 1]].reports[words[start] - 1];
    const first = start + STATUS.RECORD_HEADER;
    const values = dtypes.map((dtype, k) => {
      if (dtype === "bool") return words[first + k] ? "True" : "False";
      return new ARRAYS[dtype](words.buffer)[first + k];
    });
    const text = parts.map((part) => (typeof part === "number" ? values[part] : part)).join("");
    return { fault, text, next: first + dtypes.length };
  }
}

// The numbers of one launch, and exact integer formulas over them.
function evaluate(value, launch) {
  if (typeof value === "string") return BigInt(value);
  const [kind, first, second] = value;
  if (kind in OPERATORS) return OPERATORS[kind](evaluate(first, launch), evaluate(second, launch));
  if (kind === "count") return BigInt(launch.counts[second] ?? 1);
  if (kind === "program") return BigInt(launch.program);
  if (kind === "scalar") return BigInt(launch.values[first]);
  if (kind === "address") return 0n;
  const { shape } = launch.values[first];
  if (kind === "shape") return BigInt(shape[second]);
  return BigInt(shape[second] < 2 ? 0 : product(shape.slice(second + 1)));
}

function blockOf(fields, launch) {
  const block = new DataView(new ArrayBuffer(4 * fields.length));
  fields.forEach(([value, dtype], k) => {
    const number = value[0] === "scalar" ? launch.values[value[1]] : evaluate(value, launch);
    if (dtype === "f32") block.setFloat32(4 * k, Number(number), true);
    else block.setUint32(4 * k, Number(BigInt.asUintN(32, BigInt(number))), true);
  });
  return block;
}

async function compile(queue, name, { bindings, fields, grid, reports, wgsl }) {
  const { device } = queue;
  const program = queue.programs.push({ reports }) - 1;
  const types = bindings.map(({ writable }) => (writable ? "storage" : "read-only-storage"));
  const limit = device.limits.maxStorageBuffersPerShaderStage;
  if (types.length > limit) {
    throw new Error(`${name} needs ${types.length} storage buffers, and this GPU has ${limit}`);
  }
  const visibility = GPUShaderStage.COMPUTE;
  const layout = device.createBindGroupLayout({
    entries: [...types, "uniform"].map((type, k) => ({ binding: k, visibility, buffer: { type } })),
  });
  const pipeline = await device.createComputePipelineAsync({
    label: name,
    layout: device.createPipelineLayout({ bindGroupLayouts: [layout] }),
    compute: { module: device.createShaderModule({ label: name, code: wgsl }) },
  });
  const usage = GPUBufferUsage.UNIFORM | GPUBufferUsage.COPY_DST;
  const uniforms = device.createBuffer({ size: padded(4 * fields.length), usage });

  return (counts, values) => {
    const launch = { counts, values, program };
    const buffers = bindings.map(({ argument }) => values[argument]?.buffer ?? queue.status);
    buffers.push(uniforms);
    const entries = buffers.map((buffer, binding) => ({ binding, resource: { buffer } }));
    queue.submit((encoder) => {
      device.queue.writeBuffer(uniforms, 0, blockOf(fields, launch));
      const pass = encoder.beginComputePass();
      pass.setPipeline(pipeline);
      pass.setBindGroup(0, device.createBindGroup({ layout, entries }));
      pass.dispatchWorkgroups(...grid.map((count) => Number(evaluate(count, launch))));
      pass.end();
    });
  };
}

// What an argument must be, if `value` is not that.
function mismatch({ dtype, ndim }, value) {
  if (ndim !== undefined) {
    const fits = value instanceof Tensor && value.dtype === dtype && value.shape.length === ndim;
    return !fits && `a tensor of ${dtype} and rank ${ndim}`;
  }
  if (dtype === "bool") return typeof value !== "boolean" && "a boolean";
  if (dtype === "f32") return typeof value !== "number" && "a number";
  const [least, most] = RANGES[dtype];
  const fits = Number.isInteger(value) && least <= value && value <= most;
  return !fits && `an integer that fits in ${dtype}`;
}

function valuesOf(name, parameters, args) {
  const values = parameters.map((parameter) => args[parameter.name]);
  parameters.forEach((parameter, k) => {
    const subject = `${name}: argument '${parameter.name}'`;
    const wanted = mismatch(parameter, values[k]);
    if (wanted) throw new TypeError(`${subject} must be ${wanted}`);
    if (parameter.written && values.indexOf(values[k]) !== values.lastIndexOf(values[k])) {
      throw new TypeError(`${subject} is written, so its tensor may be passed only once`);
    }
  });
  return values;
}

async function launcher(queue, name, kernel) {
  const [usual, oversized] = await Promise.all(kernel.variants.map((v) => compile(queue, name, v)));
  return (extent, args = {}) => {
    const counts = lengthsOf(extent, `${name}: the launch's lengths`);
    if (kernel.rank ? counts.length !== kernel.rank : counts.length > 3) {
      throw new RangeError(`${name}: the launch's rank must be ${kernel.rank || "at most 3"}`);
    }
    const values = valuesOf(name, kernel.arguments, args);
    const units = product(counts) * kernel.unitsPerCube;
    if (units > MOST_UNITS) throw new RangeError(`${name}: ${units} units are too many`);
    const isOversized = oversized && Math.max(...counts) > kernel.maxCubeCount;
    if (units) (isOversized ? oversized : usual)(counts, values);
  };
}

async function requestDevice() {
  const adapter = await navigator.gpu?.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) throw new Error("WebGPU is missing: it needs a GPU, and HTTPS or localhost");
  const names = ["maxBufferSize", "maxStorageBufferBindingSize", "maxStorageBuffersPerShaderStage"];
  return adapter.requestDevice({
    requiredFeatures: adapter.features.has("subgroups") ? ["subgroups"] : [],
    requiredLimits: Object.fromEntries(names.map((name) => [name, adapter.limits[name]])),
  });
}

export async function load(device) {
  device ??= await requestDevice();
  const widest = device.features.has("subgroups") ? (device.adapterInfo?.subgroupMinSize ?? 4) : 1;
  if (PLANE_DIM > widest) {
    throw new Error(`these kernels need planes of ${PLANE_DIM}, and this GPU's have ${widest}`);
  }
  const queue = new Queue(device);
  const launchers = KERNELS.map(async ([name, one]) => [name, await launcher(queue, name, one)]);
  return {
    device,
    kernels: Object.fromEntries(await Promise.all(launchers)),
    sync: () => queue.sync(),
    tensor(dtype, shape, data) {
      const tensor = new Tensor(queue, dtype, shape);
      if (data) tensor.write(data);
      return tensor;
    },
  };
}
